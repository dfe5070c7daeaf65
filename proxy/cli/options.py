"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer
from platformdirs import user_data_path

Config = Annotated[
    Path | None,
    typer.Option("--config", envvar="SPENDGATE_CONFIG", metavar="FILE", help="The quota file, else the packaged one."),
]
Ledger = Annotated[
    str | None,
    typer.Option(
        "--ledger",
        envvar="SPENDGATE_LEDGER",
        metavar="PATH_OR_URL",
        help="An SQLite file or a postgresql:// URL, else a file in the user's data folder.",
    ),
]


def default_ledger() -> str:
    return str(user_data_path("spendgate") / "ledger.db")
