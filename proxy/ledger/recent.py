"""The rows that a writer's latest transactions used, so that its next one need not read them again."""

from dataclasses import dataclass, field

from proxy.core.accounts import Account, Balance, Payer
from proxy.core.periods import MINUTE_MS
from proxy.core.tasks import Task
from proxy.ledger.db.database import Row
from proxy.ledger.periods import Calendar

MAX_ENTRIES = 500


@dataclass(slots=True)
class AccountBalances:
    since_ms: int  # the account has no other balances in periods that end after this
    balances: list[Balance]
    rows: list[Row]  # as the database has them


@dataclass(slots=True)
class PayerRows:
    """The tasks and balances that a payer's entries of one minute change. No period ends inside a minute."""

    lineage: list[Task]
    accounts: list[Account]
    current: list[Balance]  # in the calendar's periods
    overlapping: list[Balance]  # also those of an earlier `per` or `timezone`, which another replica may still use


@dataclass(slots=True)
class Recent:
    """It is true only while every transaction that used it has committed, and nobody else has written."""

    calendar: Calendar | None = None
    began_at_ms: int = 0
    tasks: dict[tuple[str, str], tuple[Task, Row]] = field(default_factory=dict)
    balances: dict[Account, AccountBalances] = field(default_factory=dict)
    payers: dict[tuple[Payer, int], PayerRows] = field(default_factory=dict)  # by minute

    @property
    def is_empty(self) -> bool:
        return not (self.tasks or self.balances)

    def for_next(self, calendar: Calendar, now_ms: int) -> "Recent":
        """What the next transaction may go on with. It lasts only a minute, so that past periods don't pile up."""
        if calendar != self.calendar or abs(now_ms - self.began_at_ms) > MINUTE_MS:
            return Recent(calendar, now_ms)
        if max(len(self.tasks), len(self.payers)) <= MAX_ENTRIES:
            return self
        # Tasks and users come and go, but the teams are no more than the quota file has.
        shared = {account: known for account, known in self.balances.items() if account.scope in ("global", "team")}
        return Recent(calendar, self.began_at_ms, balances=shared)
