"""The `spendgate` command. Each sub-command imports what it needs when it runs, so that the others start quickly."""

import sys
from collections.abc import Iterable
from importlib import import_module
from typing import Annotated

import typer

# Each command, and the module of `proxy.cli` that has it under that name.
COMMANDS = {
    "init": "init",
    "serve": "serve",
    "check": "check",
    "report": "reports",
    "export": "reports",
    "advice": "reports",
    "replay": "reports",
    "demo": "demo",
    "run": "run",
    "key": "keys",
    "keys": "keys",
    "quote": "quote",
    "confirm": "quote",
    "approve": "tasks",
    "stop": "tasks",
    "top-up": "corrections",
    "adjust": "corrections",
}


def main() -> None:
    """Sets up only the command that is asked for, unless all must be listed."""
    asked = [word for word in sys.argv[1:2] if word in COMMANDS]
    app_with(asked or COMMANDS)(prog_name="spendgate")


def app_with(names: Iterable[str]) -> typer.Typer:
    app = typer.Typer(
        help="A reverse proxy that puts agents on a budget.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,  # those would print local variables, and so keys
    )
    app.callback()(_options)
    for name in names:
        module = import_module(f"proxy.cli.{COMMANDS[name]}")
        if isinstance(command := getattr(module, name.replace("-", "_")), typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(context_settings=getattr(module, "PARSING", None))(command)
    return app


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        typer.echo(f"spendgate {version('spendgate')}")
        raise typer.Exit


def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass
