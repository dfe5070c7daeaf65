"""One transaction's tasks and balances: read together, changed in memory, and written together."""

from collections.abc import Iterable
from functools import partial

from proxy.core.accounts import Account, Balance, Payer
from proxy.core.records import Call, Hold
from proxy.core.snapshot import BudgetSnapshot, Queue, UnboundedCalls
from proxy.core.tasks import Task
from proxy.ledger.balances import Balances, minute_of
from proxy.ledger.db.database import Database
from proxy.ledger.db.tables import HOLDS, TASKS, matching
from proxy.ledger.periods import Calendar
from proxy.ledger.recent import PayerRows, Recent

Entry = tuple[Payer, int]  # whom something is charged to, and when


class Transaction:
    def __init__(
        self, db: Database, calendar: Calendar, now_ms: int, lease: str = "", recent: Recent | None = None
    ) -> None:
        recent = recent or Recent()
        self.db = db
        self.now_ms = now_ms
        # Nothing in here refers back to the transaction, so that its rows are freed as soon as it ends.
        self._new_holds: list[Hold] = []
        self._write_holds = partial(_write_holds, db, self._new_holds)
        self.balances = Balances(db, calendar, recent, self._write_holds)
        self._lease = lease
        self._tasks: dict[tuple[str, str], Task | None] = {}
        self._recent_tasks = recent.tasks  # with the rows as the database has them
        self._recent_payers = recent.payers
        self._new_tasks: set[tuple[str, str]] = set()
        self._chains: dict[Payer, tuple[list[Task], list[Account]]] = {}
        self._ended_holds: list[tuple[Hold, list[Balance]]] = []
        self._pooled: dict[str, int] | None = None

    def fetch(self, entries: list[Entry]) -> None:
        """Reads in a few statements what these entries will need."""
        unread = {(payer, minute_of(at_ms)) for payer, at_ms in entries}.difference(self._recent_payers)
        self._fetch_tasks({(payer.team, payer.task) for payer, _ in unread if payer.task})
        self.balances.fetch({(account, minute) for payer, minute in unread for account in self._chain(payer)[1]})

    def task(self, team: str, task_id: str) -> Task | None:
        if (key := (team, task_id)) in self._recent_tasks:
            self._tasks[key] = self._recent_tasks[key][0]
        elif key not in self._tasks:
            self._fetch_tasks({key})
        return self._tasks[key]

    def add_task(self, payer: Payer, task_id: str, parent: str | None) -> Task:
        task = Task(payer.team, task_id, parent, self.now_ms, user_id=payer.user_id, key_id=payer.key_id)
        self._tasks[payer.team, task_id] = task
        self._new_tasks.add((payer.team, task_id))
        return task

    def lineage(self, team: str, task_id: str | None) -> list[Task]:
        """The task and then its ancestors. Empty if there is no such task."""
        lineage = []
        while task_id and (task := self.task(team, task_id)):
            lineage.append(task)
            task_id = task.parent
        return lineage

    def snapshot(self, payer: Payer, at_ms: int) -> BudgetSnapshot:
        rows = self._recent_payers.get((payer, minute_of(at_ms))) or self._rows_of(payer, at_ms)
        self.balances.used.update(rows.accounts)
        for task in rows.lineage:
            self._tasks[task.team, task.id] = task
        return BudgetSnapshot(at_ms, rows.lineage, rows.current, rows.overlapping, self._pooled_tokens)

    def hold(self, hold: Hold, snapshot: BudgetSnapshot) -> None:
        hold.lease = self._lease
        self._new_holds.append(hold)
        if self._pooled is not None:
            self._pooled[hold.upstream] = self._pooled.get(hold.upstream, 0) + hold.pooled_tokens
        self._move_held(hold, snapshot, 1)

    def end_hold(self, hold: Hold, snapshot: BudgetSnapshot) -> None:
        self._ended_holds.append((hold, snapshot.balances))
        self._move_held(hold, snapshot, -1)

    def freed_queues(self) -> set[Queue]:
        """Where the holds that this transaction ended have made room."""
        accounts = {balance.account for _, balances in self._ended_holds for balance in balances}
        return {*accounts, *map(UnboundedCalls, accounts), *(hold.upstream for hold, _ in self._ended_holds)}

    def _move_held(self, hold: Hold, snapshot: BudgetSnapshot, sign: int) -> None:
        nanos, tokens = sign * hold.nanos, sign * (hold.input_tokens + hold.output_tokens)
        for balance in _charged(snapshot):
            balance.held_nanos += nanos
            balance.held_tokens += tokens
            balance.held_calls += sign
            if hold.unbounded_tokens:
                balance.unbounded_calls += sign
                balance.unbounded_nanos += sign * hold.unbounded_nanos
                balance.unbounded_tokens += sign * hold.unbounded_tokens

    def move_spent(self, call: Call, snapshot: BudgetSnapshot, sign: int) -> None:
        nanos, calls = sign * call.cost_nanos, sign * call.is_charged
        for balance in _charged(snapshot):
            balance.spent_nanos += nanos
            balance.calls += calls
            balance.input_tokens += sign * call.input_tokens
            balance.cache_read_tokens += sign * call.cache_read_tokens
            balance.cache_write_tokens += sign * call.cache_write_tokens
            balance.output_tokens += sign * call.output_tokens
            balance.active_at_ms = self.now_ms

    def charge_fee(self, nanos: int, snapshot: BudgetSnapshot) -> None:
        """Charges money that is no model call's."""
        for balance in _charged(snapshot):
            balance.spent_nanos += nanos
            if nanos < 0 and balance.is_complete:
                balance.note_excess_refund()
            balance.active_at_ms = self.now_ms

    def save(self) -> None:
        changed = []
        for key, task in self._tasks.items():
            if task and (row := TASKS.row(task)) != (stored := self._recent_tasks.get(key, (task, ()))[1]):
                self._recent_tasks[key] = task, row
                changed.append((stored, row))
        TASKS.write_changes(self.db, changed)
        self.balances.save()
        self._write_holds()

    def _rows_of(self, payer: Payer, at_ms: int) -> PayerRows:
        lineage, accounts = self._chain(payer)
        current = self.balances.current(accounts, at_ms)
        rows = PayerRows(lineage, accounts, current, self.balances.overlapping(accounts, at_ms))
        if payer in self._chains and all(balance.is_complete for balance in current):
            self._recent_payers[payer, minute_of(at_ms)] = rows
        return rows

    def _chain(self, payer: Payer) -> tuple[list[Task], list[Account]]:
        """A payer's task with its ancestors, and all the accounts that the payer is charged to."""
        if chain := self._chains.get(payer):
            return chain
        lineage = self.lineage(payer.team, payer.task)
        accounts = payer.accounts([task.id for task in lineage])
        for account in accounts if self._new_tasks else ():
            if (account.team, account.task) in self._new_tasks:
                self.balances.add_new(account)
        if lineage or not payer.task:  # else the task may yet be added
            self._chains[payer] = lineage, accounts
        return lineage, accounts

    def _fetch_tasks(self, wanted: Iterable[tuple[str, str]]) -> None:
        """With their ancestors, a generation at a time."""
        while missing := [key for key in wanted if key not in self._tasks]:
            unread = [key for key in missing if key not in self._recent_tasks]
            for row in matching(self.db, TASKS.columns, "tasks", "team = column1 AND id = column2", unread):
                read = TASKS.record(row)
                self._recent_tasks[read.team, read.id] = read, row
            wanted = parents = set()
            for key in missing:
                task = self._tasks[key] = found[0] if (found := self._recent_tasks.get(key)) else None
                if task and task.parent:
                    parents.add((task.team, task.parent))

    def _pooled_tokens(self, upstream: str) -> int:
        if self._pooled is None:
            self._write_holds()
            sql = "SELECT upstream, SUM(pooled_tokens) FROM holds WHERE lease = ? GROUP BY upstream"
            self._pooled = dict(self.db.run(sql, [self._lease]))
        return self._pooled.get(upstream, 0)


def _write_holds(db: Database, unwritten: list[Hold]) -> None:
    HOLDS.write(db, unwritten)
    unwritten.clear()


def _charged(snapshot: BudgetSnapshot) -> list[Balance]:
    """The balances that an entry must be added to. Each notes the entry's date."""
    at_ms, charged = snapshot.at_ms, []
    for balance in snapshot.overlapping:
        if at_ms > balance.last_entry_at_ms:
            balance.last_entry_at_ms = at_ms
        if at_ms >= balance.uncounted_until_ms:
            charged.append(balance)
    return charged
