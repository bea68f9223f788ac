"""The HTTP API: `server.create_app` serves a ledger, and `client.Client` calls one."""
