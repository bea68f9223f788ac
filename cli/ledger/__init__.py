"""`zkunlearn ledger ...`."""

import typer

from ..console import reporting
from . import admin, auditing, erasing, records, training

app = typer.Typer(
    help="Store and shred records, log it publicly, and issue receipts.",
    no_args_is_help=True,
    rich_markup_mode=None,
)
_token = typer.Typer(help="Tokens for the HTTP API.", no_args_is_help=True, rich_markup_mode=None)
app.add_typer(_token, name="token")

for _command in (
    *(admin.init, admin.serve),
    *(records.put, records.get, records.opening, records.check_record),
    *(erasing.shred, erasing.erase, erasing.resume, erasing.receipt, erasing.check_receipt),
    *(training.export, training.register, training.owed, training.answer, training.submit),
    *(training.retrained, training.unlearned, training.evidence),
    *(admin.rotate_keys, admin.recover, auditing.anchor, auditing.audit),
):
    app.command()(reporting(_command))
for _name, _command in (("create", admin.create), ("list", admin.show), ("revoke", admin.revoke)):
    _token.command(_name)(reporting(_command))
