"""The ledger's background jobs, which run beside the calls."""

import asyncio
from contextlib import suppress
from functools import partial

from proxy.core.refusal import RefusedError
from proxy.ledger import task_commands
from proxy.ledger.queries import hourly
from proxy.service.services import Services

IDLE_SECONDS = 1  # between looks for work
PRUNE_SECONDS = 60
KEY_USE_SECONDS = 10


async def total_forever(services: Services) -> None:
    """Keeps the hourly totals close behind the calls."""
    await asyncio.sleep(IDLE_SECONDS)
    while True:
        due, teams = [], len(services.settings.teams)
        with suppress(RefusedError):
            due = await services.ledger.report(partial(hourly.due_batches, now_ms=services.clock(), teams=teams))
            for batch in due:
                await services.ledger.write(batch.add)
        await asyncio.sleep(0 if due else IDLE_SECONDS)


async def save_key_uses(services: Services) -> None:
    with suppress(RefusedError):  # they are kept for the next time
        await services.identity.keys.save_uses()


async def save_key_uses_forever(services: Services) -> None:
    while True:
        await asyncio.sleep(KEY_USE_SECONDS)
        await save_key_uses(services)


async def prune_forever(services: Services) -> None:
    while True:
        days, has_more = services.settings.retention_days, False
        with suppress(RefusedError):
            has_more = bool(days) and await services.ledger.write(partial(task_commands.prune, days=days or 0))
        await asyncio.sleep(0.05 if has_more else PRUNE_SECONDS if days else IDLE_SECONDS)
