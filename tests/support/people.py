"""A proxy with an admin and teams, and keys for the people in them."""

import asyncio

from typer.testing import CliRunner

from proxy.auth.callers import Access
from proxy.auth.keys import hash_of
from proxy.cli.main import COMMANDS, app_with

ADMIN, RED = "admin-key", "sg-red"
KEYED = {"access": Access(admin_key=ADMIN)}
TEAMS = {"red": {"keys": [hash_of(RED)]}, "blue": {}}
CENT = {"text": "[mock out=1000]", "limit": 1000}  # a call that may cost a cent, and does


async def issue(rig, user=None, team="red", **fields):
    reply = await rig.post("/api/keys", {"team": team, "name": "laptop", "user": user, **fields}, key=ADMIN)
    assert reply.status == 201, reply.body
    return reply.json


async def task_key(rig, maker, task=None, **options):
    return (await rig.post("/api/tasks", {"id": task}, key=maker, **options)).json["key"]


async def spendgate(*arguments, **variables):
    """Runs a command, with none of the variables that the tests' own shell may have."""
    unset = dict.fromkeys(["SPENDGATE_KEY", "SPENDGATE_ADMIN_KEY", "SPENDGATE_URL"])
    return await asyncio.to_thread(CliRunner().invoke, app_with(COMMANDS), arguments, env=unset | variables)
