"""A record comes back from either database as it went in."""

from contextlib import closing

from proxy.core.records import Call
from proxy.core.tasks import Memory, Task
from proxy.ledger.db.formats import migrate
from proxy.ledger.db.opening import database_at
from proxy.ledger.db.tables import CALLS, TASKS

NAMES = ["", "null", "true", "007", '"], ["', "it's ? $1 %s", "back\\slash \\u0000", "line\nbreak\x01", "żółć 😀"]


def test_awkward_names_and_numbers_are_kept_and_so_is_their_order(ledger):
    calls = [
        Call(f"{99 - n}", n, name, name, name, name, name, failure=name or None, cost_nanos=(-1) ** n * (2**62 + n))
        for n, name in enumerate(NAMES * 5)
    ]
    calls[1].estimated, calls[2].estimated, calls[3].asked_output_tokens = True, 1, 0
    tasks = [
        Task("team", name, success=(None, True, False)[n % 3], memory=Memory(failed_steps={name: n}))
        for n, name in enumerate(NAMES)
    ]
    with closing(database_at(ledger)) as db:
        migrate(db)
        with db.transaction(write=True):
            CALLS.write(db, calls)
            TASKS.write(db, tasks)
        assert CALLS.select(db, "ORDER BY seq") == calls
        assert TASKS.select(db, "ORDER BY seq") == tasks
