"""Alembic runs this with the connection that `Database.migrate` holds under the lock."""

from alembic import context

context.configure(connection=context.config.attributes["connection"])
with context.begin_transaction():
    context.run_migrations()
