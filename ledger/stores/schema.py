"""The database's tables. No key, blind, plaintext hash, mask or subject id ever goes in one.

A database keeps deleted rows in its pages and its write-ahead log, so nothing here can be shredded.
Subjects and idempotency keys appear only as hashes under a secret of the key store.
"""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
)

REVISION = "0001"
KEYS_LOST, RECOVERING = "keys lost", "recovering"

metadata = MetaData()
Number = BigInteger().with_variant(Integer, "sqlite")  # only this spelling is SQLite's row id

head = Table(
    "head",
    metadata,
    Column("generation", Integer, nullable=False),
    Column("size", BigInteger, nullable=False),
    Column("changes", BigInteger, nullable=False),
    Column("trouble", Text),  # KEYS_LOST or RECOVERING, until `recover` has ended it
)
entries = Table(
    "entries",
    metadata,
    Column("number", Number, primary_key=True, autoincrement=False),
    Column("data", LargeBinary, nullable=False),
)
tiles = Table(
    "tiles",
    metadata,
    Column("level", Integer, primary_key=True),
    Column("number", BigInteger, primary_key=True),
    Column("hashes", LargeBinary, nullable=False),
)
records = Table(
    "records",
    metadata,
    Column("entry", Number, primary_key=True, autoincrement=False),
    Column("id", Text, nullable=False, unique=True),
    Column("subject", LargeBinary),
    Column("idempotency", LargeBinary),
    Column("slot", BigInteger, nullable=False),
    Column("blob", Text, nullable=False, index=True),
    Column("start", BigInteger, nullable=False),
    Column("length", BigInteger, nullable=False),
    Column("size", BigInteger, nullable=False),
    Column("erasure", Text),
)
for _name in ("subject", "idempotency", "erasure"):
    _set = records.c[_name].is_not(None)
    Index(f"ix_records_{_name}", records.c[_name], sqlite_where=_set, postgresql_where=_set)

# A write that has begun to store keys. Whoever next holds the lock and finds one undoes it.
intents = Table("intents", metadata, Column("plan", LargeBinary, nullable=False))
erasures = Table(
    "erasures",
    metadata,
    Column("id", Text, primary_key=True),
    Column("subject", LargeBinary, nullable=False, index=True),
    Column("whole_subject", Boolean, nullable=False),
    Column("deadline", Double, nullable=False),
    Column("next_try", Double, nullable=False),
    Column("statement", LargeBinary),
    Column("entry", BigInteger, index=True),
)
datasets = Table("datasets", metadata, Column("id", Text, primary_key=True))
members = Table(
    "members",
    metadata,
    Column("dataset", Text, primary_key=True),
    Column("record", BigInteger, primary_key=True, index=True),
)
models = Table(
    "models",
    metadata,
    Column("enrollment", Text, primary_key=True),
    Column("recipe", LargeBinary),
    Column("withdrawal", BigInteger),
    Column("withdrawal_signature", LargeBinary),
)
lineage = Table(
    "lineage",
    metadata,
    Column("dataset", Text, primary_key=True),
    Column("enrollment", Text, primary_key=True, index=True),
)
certificates = Table(
    "certificates",
    metadata,
    Column("enrollment", Text, primary_key=True),
    Column("step", Integer, primary_key=True),
    Column("digest", Text, nullable=False, index=True),
)
requests = Table(
    "requests",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("enrollment", Text, nullable=False),
    Column("answer", BigInteger),
)
debts = Table(
    "debts",
    metadata,
    Column("erasure", Text, primary_key=True),
    Column("enrollment", Text, primary_key=True, index=True),
    Column("request", Text),
    Column("entry", BigInteger, index=True),
)
tokens = Table(
    "tokens",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("id", Text, nullable=False, unique=True),
    Column("scopes", Text, nullable=False),
    Column("name", LargeBinary, nullable=False),
)
