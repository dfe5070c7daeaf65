"""Options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from proxy.core.money import parse_nanos, parse_signed_nanos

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


def amount(text: str) -> int:
    """The `parser` of an option in dollars. It gives nanos."""
    return _parsed(parse_nanos, text)


def signed_amount(text: str) -> int:
    return _parsed(parse_signed_nanos, text)


def not_blank(name: str) -> str:
    """The `parser` of a name that narrows a change. A script's unset variable must not widen the change."""
    if not name.strip():
        raise typer.BadParameter("it is blank; give a name, or leave the option out")
    return name


def _parsed(parse: Callable[[str], int], text: str) -> int:
    try:
        return parse(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


def default_ledger() -> str:
    from platformdirs import user_data_path

    return str(user_data_path("spendgate") / "ledger.db")
