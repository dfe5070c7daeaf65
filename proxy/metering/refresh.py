"""Keeping the published prices up to date, where the quota file asks for that."""

import asyncio
import logging
from collections.abc import Callable
from datetime import UTC, datetime

import genai_prices

from proxy.metering import published
from proxy.metering.published import INSTALLED, PriceList
from proxy.settings.providers import PriceRefresh, Upstream

POLL_SECONDS = 1
REFRESH_MS = 24 * 3_600_000
RETRY_MS = 10 * 60_000

log = logging.getLogger("spendgate")


class RefreshError(Exception):
    pass


class LivePrices:
    """A list is never changed, only replaced, so a call in flight keeps the prices that it was held at."""

    def __init__(self, wanted: Callable[[], PriceRefresh], clock: Callable[[], int]) -> None:
        self.current = INSTALLED
        self._wanted = wanted
        self._clock = clock

    async def refresh_forever(self) -> None:
        url, due_ms = "", 0
        while True:
            wanted = self._wanted()
            if not wanted.refresh:
                self.current, url = INSTALLED, ""
            elif wanted.url != url or self._clock() >= due_ms:
                url = wanted.url
                due_ms = self._clock() + (REFRESH_MS if await self._refresh(url) else RETRY_MS)
            await asyncio.sleep(POLL_SECONDS)

    async def _refresh(self, url: str) -> bool:
        try:
            self.current = await asyncio.to_thread(fetch, url, self._clock())
        except RefreshError as error:
            log.warning("kept the last price list: %s", error)
            return False
        log.info("fetched the price list")
        return True


def fetch(url: str, now_ms: int) -> PriceList:
    """Download a list, and accept it only if every model in it can be looked up and priced."""
    try:
        snapshot = genai_prices.UpdatePrices(url=url).fetch()
        prices = PriceList(snapshot.providers if snapshot else [], now_ms, is_fetched=True)
        is_usable = _is_usable(prices)
    except Exception as error:  # noqa: BLE001
        # The library raises errors of many kinds. Their messages can hold the URL, which may be secret.
        status = getattr(getattr(error, "response", None), "status_code", None)
        cause = f"answered {status}" if status else f"gave no list ({type(error).__name__})"
        raise RefreshError(f"`prices.url` {cause}") from None
    if not is_usable:
        raise RefreshError("`prices.url` gave a list with no prices, or with negative ones")
    return prices


def _is_usable(prices: PriceList) -> bool:
    upstream, at = Upstream(base_url="http://localhost"), datetime.fromtimestamp(prices.at_ms // 1000, UTC)
    prices.find("no such model", upstream)  # this compiles the providers' patterns
    amounts = []
    for model in (model for provider in prices.providers for model in provider.models):
        model.is_match("no such model")
        for tier in (None, "priority", "fast", "flex") if model.price_variants else (None,):
            if tariff := published.tariff(model, upstream, at, tier):
                amounts += [rate for _, rates in tariff.steps for rate in rates]
                amounts += [rate for _, rate in tariff.unit_rates]
                amounts += [min(0, tariff.web_search_femtos, tariff.file_search_femtos, tariff.request_femtos)]
    return any(amounts) and min(amounts) >= 0
