"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    """Create every table."""
    op.create_table(
        "certificates",
        sa.Column("enrollment", sa.Text(), nullable=False),
        sa.Column("step", sa.Integer(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("enrollment", "step"),
    )
    op.create_index(op.f("ix_certificates_digest"), "certificates", ["digest"], unique=False)
    op.create_table(
        "datasets", sa.Column("id", sa.Text(), nullable=False), sa.PrimaryKeyConstraint("id")
    )
    op.create_table(
        "debts",
        sa.Column("erasure", sa.Text(), nullable=False),
        sa.Column("enrollment", sa.Text(), nullable=False),
        sa.Column("request", sa.Text(), nullable=True),
        sa.Column("entry", sa.BigInteger(), nullable=True),
        sa.PrimaryKeyConstraint("erasure", "enrollment"),
    )
    op.create_index(op.f("ix_debts_enrollment"), "debts", ["enrollment"], unique=False)
    op.create_index(op.f("ix_debts_entry"), "debts", ["entry"], unique=False)
    op.create_table(
        "entries",
        sa.Column(
            "number",
            sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
            autoincrement=False,
            nullable=False,
        ),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("number"),
    )
    op.create_table(
        "erasures",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("subject", sa.LargeBinary(), nullable=False),
        sa.Column("whole_subject", sa.Boolean(), nullable=False),
        sa.Column("deadline", sa.Double(), nullable=False),
        sa.Column("next_try", sa.Double(), nullable=False),
        sa.Column("statement", sa.LargeBinary(), nullable=True),
        sa.Column("entry", sa.BigInteger(), nullable=True),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(op.f("ix_erasures_entry"), "erasures", ["entry"], unique=False)
    op.create_index(op.f("ix_erasures_subject"), "erasures", ["subject"], unique=False)
    op.create_table(
        "head",
        sa.Column("generation", sa.Integer(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("changes", sa.BigInteger(), nullable=False),
        sa.Column("trouble", sa.Text(), nullable=True),
    )
    op.create_table("intents", sa.Column("plan", sa.LargeBinary(), nullable=False))
    op.create_table(
        "lineage",
        sa.Column("dataset", sa.Text(), nullable=False),
        sa.Column("enrollment", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("dataset", "enrollment"),
    )
    op.create_index(op.f("ix_lineage_enrollment"), "lineage", ["enrollment"], unique=False)
    op.create_table(
        "members",
        sa.Column("dataset", sa.Text(), nullable=False),
        sa.Column("record", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("dataset", "record"),
    )
    op.create_index(op.f("ix_members_record"), "members", ["record"], unique=False)
    op.create_table(
        "models",
        sa.Column("enrollment", sa.Text(), nullable=False),
        sa.Column("recipe", sa.LargeBinary(), nullable=True),
        sa.Column("withdrawal", sa.BigInteger(), nullable=True),
        sa.Column("withdrawal_signature", sa.LargeBinary(), nullable=True),
        sa.PrimaryKeyConstraint("enrollment"),
    )
    op.create_table(
        "records",
        sa.Column(
            "entry",
            sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
            autoincrement=False,
            nullable=False,
        ),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("subject", sa.LargeBinary(), nullable=True),
        sa.Column("idempotency", sa.LargeBinary(), nullable=True),
        sa.Column("slot", sa.BigInteger(), nullable=False),
        sa.Column("blob", sa.Text(), nullable=False),
        sa.Column("start", sa.BigInteger(), nullable=False),
        sa.Column("length", sa.BigInteger(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("erasure", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("entry"),
        sa.UniqueConstraint("id"),
    )
    op.create_index(op.f("ix_records_blob"), "records", ["blob"], unique=False)
    op.create_index(
        "ix_records_erasure",
        "records",
        ["erasure"],
        unique=False,
        sqlite_where=sa.text("erasure IS NOT NULL"),
        postgresql_where=sa.text("erasure IS NOT NULL"),
    )
    op.create_index(
        "ix_records_idempotency",
        "records",
        ["idempotency"],
        unique=False,
        sqlite_where=sa.text("idempotency IS NOT NULL"),
        postgresql_where=sa.text("idempotency IS NOT NULL"),
    )
    op.create_index(
        "ix_records_subject",
        "records",
        ["subject"],
        unique=False,
        sqlite_where=sa.text("subject IS NOT NULL"),
        postgresql_where=sa.text("subject IS NOT NULL"),
    )
    op.create_table(
        "requests",
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("enrollment", sa.Text(), nullable=False),
        sa.Column("answer", sa.BigInteger(), nullable=True),
        sa.PrimaryKeyConstraint("digest"),
    )
    op.create_table(
        "tiles",
        sa.Column("level", sa.Integer(), nullable=False),
        sa.Column("number", sa.BigInteger(), nullable=False),
        sa.Column("hashes", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("level", "number"),
    )
    op.create_table(
        "tokens",
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("scopes", sa.Text(), nullable=False),
        sa.Column("name", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("digest"),
        sa.UniqueConstraint("id"),
    )
