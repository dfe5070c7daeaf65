import asyncio
import os
import pty
import re
import sys

import pytest
from typer.testing import CliRunner

from proxy.cli.main import COMMANDS, app_with
from tests.support.quotes import NO_PLANNER, PLANNER, plan, plan_next


async def spendgate(rig, *arguments):
    return await asyncio.to_thread(
        CliRunner().invoke, app_with(COMMANDS), [*arguments, "--url", rig.url], env={"COLUMNS": "120"}
    )


async def limits(rig):
    return [task["limit_usd"] for task in (await rig.get("/api/tasks")).json["tasks"]]


async def test_full_and_sampled_analysis_are_compared_and_one_is_confirmed(gate):
    rig = await gate(quotes=PLANNER)
    await plan_next(rig, plan(18, duration_seconds=480))
    await plan_next(rig, plan(1.8, duration_seconds=50))
    shown = (await spendgate(rig, "quote", "full [/b] \x1b[2J", "10% sample", "--model", "big")).stdout
    rows = [[cell.strip() for cell in line.split("│")[1:-1]] for line in shown.splitlines()]
    assert ["Task", r"full [/b] \x1b[2J", "10% sample"] in rows
    assert ["Cost", "about $18.00, up to $54.00", "about $1.80, up to $5.40"] in rows
    assert ["Calls", "1,800", "180"] in rows and ["Time", "8 minutes", "50 s"] in rows
    assert ["Warnings", "The task is likely to cost over $5.00.", "none"] in rows
    assert await limits(rig) == []

    sample = re.search(r"Option 2 is quote ([\w-]+)", shown)[1]
    confirmed = (await spendgate(rig, "confirm", sample, "--task", "sample")).stdout
    assert "task sample has a limit of $10.80" in confirmed
    assert (await rig.call(task=None, key=confirmed.split()[-1])).status == 200
    assert (await rig.task("sample"))["calls"] == 1
    again = await spendgate(rig, "confirm", sample)
    assert again.exit_code == 1 and "confirmed already" in again.stderr


async def test_a_quote_with_no_plan_and_no_history_is_shown_as_a_guess(gate):
    shown = (await spendgate(await gate(quotes=NO_PLANNER), "quote", "say hi", "--model", "big")).stdout
    rows = [[cell.strip() for cell in line.split("│")[1:-1]] for line in shown.splitlines()]
    assert ["Cost", "unknown (a guess: $0.045)"] in rows and ["Calls", "unknown"] in rows


@pytest.mark.parametrize(
    ("texts", "typed", "expected"),
    [(["watch", "once"], b"7\n1\nlots\n$4\n", [4]), (["watch"], b"\n", [])],
    ids=["chosen", "declined"],
)
async def test_on_a_terminal_it_offers_to_confirm(gate, stack, texts, typed, expected):
    rig = await gate(quotes=PLANNER)
    await plan_next(rig, plan(0.01, unbounded=True))
    keyboard, terminal = pty.openpty()
    for end in (keyboard, terminal):
        stack.callback(os.close, end)
    os.write(keyboard, typed)
    command = [sys.executable, "-m", "proxy", "quote", *texts, "--model", "big", "--url", rig.url]
    process = await asyncio.create_subprocess_exec(*command, stdin=terminal, stdout=terminal)
    assert await asyncio.wait_for(process.wait(), 60) == 0
    assert "$∞".encode() in os.read(keyboard, 65536)
    assert await limits(rig) == expected
