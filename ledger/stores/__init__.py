"""Where a ledger keeps things: a database, a key store, a blob store, and the log on top."""
