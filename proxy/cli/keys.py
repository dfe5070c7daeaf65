"""The commands that make, list and revoke keys."""

from typing import Annotated, Any

import typer

from proxy.auth.keys import PREFIX, hash_of, new_key
from proxy.cli.client import DEFAULT_URL, AdminKey, Client, IdempotencyKey, Team, Url, as_dollars
from proxy.core.keys import key_id_of
from proxy.core.text import printable

_HEADINGS = ("Id", "Team", "Name", "User", "Status", "Expires", "Last used", "Spent")

keys = typer.Typer(help="Issue, list and revoke keys on a running proxy. Takes the admin key.", no_args_is_help=True)


def key() -> None:
    """Make a team key, and print it with the line for the quota file."""
    made = new_key()
    typer.echo(
        f"{made}\n\nGive that key to the team; it is stored nowhere. In the quota file, under the team's name:\n"
    )
    typer.echo(f'    keys: ["{hash_of(made)}"]')


@keys.command()
def create(
    name: Annotated[str, typer.Option("--name", metavar="NAME", help="What the key is for.")],
    team: Team = None,
    user: Annotated[
        str | None, typer.Option("--user", metavar="USER", help="Bind the key to this user's limits and tasks.")
    ] = None,
    expires_at: Annotated[
        str | None, typer.Option("--expires-at", metavar="TIME", help="Such as 2030-01-31 or 2030-01-31T18:00Z.")
    ] = None,
    url: Url = DEFAULT_URL,
    key: AdminKey = None,
    idempotency_key: IdempotencyKey = None,
) -> None:
    """Issue a key. Only the key goes to standard output, and it is shown only now."""
    body = {"name": name, "user": user, "expires_at": expires_at}
    made = Client(url, key, team).change("keys", body=body, idempotency_key=idempotency_key)
    owner = f"user {made['user']} of team {made['team']}" if made["user"] else f"team {made['team']}"
    until = f", until {made['expires_at']}" if made["expires_at"] else ""
    typer.echo(made["key"])
    typer.echo(printable(f"Issued {made['id']} to {owner}{until}. The key is not shown again."), err=True)


@keys.command("list")
def list_keys(team: Team = None, url: Url = DEFAULT_URL, key: AdminKey = None) -> None:
    """List the issued keys, newest first, with their last use and spend."""
    from proxy.cli.tables import show

    if rows := [_cells(each) for each in Client(url, key, team).listing("keys")]:
        show([_HEADINGS, *rows], texts=_HEADINGS[:-1])
    else:
        to_team = f" to team {printable(team)}" if team else ""
        typer.echo(f"No keys were issued{to_team}. The keys of the quota file are not listed.")


@keys.command()
def revoke(
    key_id: Annotated[str, typer.Argument(metavar="ID", help="The id that `spendgate keys list` shows, or the key.")],
    url: Url = DEFAULT_URL,
    key: AdminKey = None,
) -> None:
    """Revoke a key, and with it the task keys that it made."""
    if key_id.startswith(PREFIX):  # someone who finds a leaked key has no id for it
        key_id = key_id_of(hash_of(key_id.strip()))
    Client(url, key).request("DELETE", "keys", key_id)
    typer.echo(f"Revoked {printable(key_id)}, and the task keys that it made.")


def _cells(key: dict[str, Any]) -> list[str]:
    texts = [key[name] or "-" for name in ("id", "team", "name", "user", "status", "expires_at", "last_used_at")]
    return [*texts, as_dollars(key["spent_usd"])]
