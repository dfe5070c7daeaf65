"""docs/api.md keeps up with the product."""

import re

from typer.main import get_command

from proxy.auth.attribution import OUR_HEADERS
from proxy.cli.main import COMMANDS, app_with
from proxy.core.refusal import STATUSES
from tests.support.components import ROOT

PAGE = (ROOT / "docs/api.md").read_text(encoding="utf-8")


def test_it_lists_every_command_and_error():
    assert set(re.findall(r"`spendgate ([a-z][\w-]*)", PAGE)) == set(get_command(app_with(COMMANDS)).commands)
    assert {code: int(status) for status, code in re.findall(r"^\| (\d+) \| `(\w+)`", PAGE, re.M)} == STATUSES


async def test_it_names_every_header_and_field(gate):
    rig = await gate(quotas={"task": {"usd": 1}})
    await rig.post("/api/tasks", {"id": "t"})
    names = {*OUR_HEADERS, *(name for name in (await rig.call()).headers if name.startswith("X-Budget"))}
    for path in ("budgets", "tasks", "tasks/t/calls", "audit"):
        names |= (await rig.get(f"/api/{path}")).json[path.split("/")[-1]][0].keys()
    assert names - set(re.findall(r"`([\w-]+)`", PAGE)) == set()
