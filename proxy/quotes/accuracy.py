"""How the latest quotes compare with what their tasks cost."""

from proxy.ledger.db.database import Database
from proxy.ledger.queries import quotes
from proxy.quotes.calibration import REMEMBERED_TASKS
from proxy.telemetry.gauges import QuoteGauges


def accuracy(db: Database, team: str | None, now_ms: int) -> QuoteGauges:
    """A task that was stopped below its high estimate is left out, because its full cost is not known."""
    latest = quotes.comparisons(db, team, now_ms, REMEMBERED_TASKS)
    known = [each for each in latest if not each.hit_limit or each.actual_nanos > each.high_nanos]
    return QuoteGauges(
        compared=len(known),
        quoted_nanos=sum(each.quoted_nanos for each in known),
        actual_nanos=sum(each.actual_nanos for each in known),
        high_held=sum(each.actual_nanos <= each.high_nanos for each in known),
        within_3x=sum(each.quoted_nanos / 3 <= each.actual_nanos <= each.quoted_nanos * 3 for each in known),
    )
