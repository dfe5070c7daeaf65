"""Agents with known habits, and the commands that explain their bill."""

import asyncio
from random import Random

from typer.testing import CliRunner

from proxy.cli.main import COMMANDS, app_with
from tests.support.histories import Said, Step, User, request
from tests.support.rig import PATHS

TOOLS = {"search": {"usd": 0.001, "retrieval": True}, "delete_*": {"side_effects": True}}


def prose(seed, words, per_line=12):
    random = Random(seed)
    chosen = [f"w{random.randrange(5000)}" for _ in range(words)]
    return "\n".join(" ".join(chosen[start : start + per_line]) for start in range(0, words, per_line))


async def send(rig, agent, history, protocol="chat", task=None, key=None, headers=None, **fields):
    headers = {"X-Task-Id": task or f"job of {agent}", "X-Agent-Id": agent} | (headers or {})
    return await rig.post(PATHS[protocol], request(protocol, history, **fields), key=key, headers=headers)


async def converse(rig, agent, system, turns=8, words=60, **options):
    """One conversation that grows. `system` gives the system text of each turn."""
    history = []
    for turn in range(turns):
        history.append(User(prose(f"{agent} {turn}", words)))
        assert (await send(rig, agent, history, system=system(turn), **options)).status == 200
        history.append(Said("done"))


async def use_tool(rig, agent, tool, results, **options):
    """Has the model call a tool once for each result, and returns each to it."""
    history = [User(f"Work for {agent}. [mock tool={tool}]")]
    for number, result in enumerate(results):
        reply = await send(rig, agent, history, tools=[tool], **options)
        [call] = reply.json["choices"][0]["message"]["tool_calls"]
        history.append(Step(tool, f'{{"page": {number}}}', result, call["id"]))
    return await send(rig, agent, [*history, User("Sum up. [mock out=20]")], tools=[tool], **options)


async def spendgate(ledger, *arguments):
    return await asyncio.to_thread(
        CliRunner().invoke, app_with(COMMANDS), [*map(str, arguments), "--ledger", str(ledger)]
    )
