"""The metrics that are read from the ledger at each scrape."""

from contextlib import suppress
from heapq import nlargest

from proxy.core.refusal import RefusedError
from proxy.ledger.db.database import Database
from proxy.ledger.queries import users, views
from proxy.policy.budgets import projected_nanos, task_limit_nanos
from proxy.quotes.accuracy import accuracy
from proxy.service.budgets import BudgetView, as_stored, shared_accounts
from proxy.service.services import Services
from proxy.settings.schema import Settings
from proxy.telemetry.gauges import BudgetGauge, Gauges, Pace

TOP_TASKS = 20
TOP_USERS = 20  # the budgets of recent users that are nearest their limits


async def read(services: Services) -> Gauges:
    budgets = quotes = None
    with suppress(RefusedError):  # the metrics must still be served, to show that the ledger is unavailable
        budgets = await services.ledger.look_up(lambda db: _budgets(db, services.settings, services.clock()))
        quotes = await services.ledger.look_up(lambda db: accuracy(db, None, services.clock()))
    age_seconds = services.gateway.prices.current.age_ms(services.clock()) / 1000
    return Gauges(services.live.valid, services.ledger.waiting_calls, budgets, quotes, age_seconds)


def _budgets(db: Database, settings: Settings, now_ms: int) -> list[BudgetGauge]:
    found = as_stored(db, settings, shared_accounts(settings), now_ms)
    if settings.user_quotas:
        limited = [view for view in as_stored(db, settings, users.recent(db), now_ms) if view.limit_nanos]
        limited = [view for view in limited if view.per != "minute"]
        found += nlargest(TOP_USERS, limited, key=lambda view: view.balance.used_nanos / (view.limit_nanos or 1))
    for task, balance in nlargest(TOP_TASKS, views.recent_tasks(db), key=lambda view: view.balance.spent_nanos):
        quota = settings.task_quota(task.team)
        found.append(BudgetView(balance, quota, task_limit_nanos(task, quota)))
    # Just after a change of `per`, a budget is absent until its earlier spend is counted.
    return [_gauge(view, settings, now_ms) for view in found if view.balance.is_complete]


def _gauge(view: BudgetView, settings: Settings, now_ms: int) -> BudgetGauge:
    balance, account = view.balance, view.balance.account
    # Two teams may use the same name for a task or a user.
    is_ambiguous = account.scope in ("task", "user") and len(settings.teams) > 1
    name = f"{account.team}/{account.id}" if is_ambiguous else account.id
    pace = Pace(view.per, balance.period.elapsed_share(now_ms), projected_nanos(balance, now_ms)) if view.per else None
    return BudgetGauge(account.scope, name, view.limit_nanos, balance.spent_nanos, balance.held_nanos, pace)
