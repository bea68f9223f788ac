"""Alembic migrations of the database. A released revision never changes."""
