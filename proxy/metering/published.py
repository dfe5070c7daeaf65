"""Prices and context windows from the list of genai-prices."""

import re
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from pathlib import Path

import genai_prices.data as data
from genai_prices.types import ModelInfo, Provider, TieredPrices

from proxy.metering.tariff import Rates, Tariff, to_femtos, unit_rates
from proxy.settings.providers import Upstream

_RATE_NAMES = {
    "output": "output_mtok",
    "cache_read": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
    "cache_write_1h": "cache_write_1h_mtok",
    "audio_input": "input_audio_mtok",
    "audio_output": "output_audio_mtok",
    "image_input": "input_image_mtok",
    "image_output": "output_image_mtok",
}
_FEE_NAMES = {
    "web_search_femtos": "web_searches_kcount",
    "file_search_femtos": "storage_searches_kcount",
    "request_femtos": "requests_kcount",
}
_REGIONAL_FACTOR = Decimal("1.1")
_BEDROCK_NAME = re.compile(r"(?:[a-z-]{2,6}\.)?[a-z0-9]+\.[a-z]")  # such as us.anthropic.claude-sonnet-5-5
_BEDROCK_MARKS = re.compile(r"^(?:[a-z][a-z0-9-]*\.)+(?=[a-z])|-v\d+(?::\d+)?$")


@dataclass(frozen=True, slots=True)
class PriceList:
    providers: list[Provider]
    at_ms: int  # when it was fetched or installed
    is_fetched: bool = False

    def age_ms(self, now_ms: int) -> int:
        return max(0, now_ms - self.at_ms)

    def age_in_words(self, now_ms: int) -> str:
        days = self.age_ms(now_ms) // 86_400_000
        when = "less than a day ago" if not days else "a day ago" if days == 1 else f"{days} days ago"
        return f"{'fetched' if self.is_fetched else 'installed'} {when}"

    def find(self, name: str, upstream: Upstream) -> ModelInfo | None:
        """A fetched list may have dropped a model that the installed one still prices."""
        return self._find(name.lower(), upstream) or (INSTALLED.find(name, upstream) if self.is_fetched else None)

    def _find(self, name: str, upstream: Upstream) -> ModelInfo | None:
        """Try the upstream's own prices, then those of a vendor that the name has as a prefix, then the maker's."""
        *vendors, bare = name.split("/")
        is_bedrock = _BEDROCK_NAME.match(bare) is not None
        plain = _BEDROCK_MARKS.sub("", bare) if is_bedrock else bare
        own = [
            each
            for each in self.providers
            if each.id == upstream.dialect.price_list or re.match(each.api_pattern, upstream.base_url)
        ]
        named = [each for each in self.providers if each.id in vendors or (is_bedrock and each.id == "aws")]
        makers = [each for each in self.providers if each.model_match and each.model_match.is_match(plain)]
        tries = [(own, name), (named, name.partition("/")[2]), (named, bare), (makers, name), (makers, plain)]
        found = (each.find_model(ref, all_providers=self.providers) for some, ref in tries if ref for each in some)
        return next(filter(None, found), None)


# The package does not say when its list was made, so its age is counted from the installation.
INSTALLED = PriceList(data.providers, int(Path(data.__file__).stat().st_mtime * 1000))


def tariff(model: ModelInfo, upstream: Upstream, at: datetime, tier: str | None) -> Tariff | None:
    prices = model.get_prices(at, {"service_tier": tier, "speed": tier} if tier else None)
    characters = _above(getattr(prices, "input_mchars", None), 0)
    hour = _above(getattr(prices, "input_audio_hours", None) or getattr(prices, "audio_hours", None), 0)
    units = unit_rates({"characters": characters and characters / 10**6, "seconds": hour and hour / 3600})
    if prices.input_mtok is None and not units:
        return None
    listed = {name: getattr(prices, attribute, None) for name, attribute in _RATE_NAMES.items()}
    listed["input"] = prices.input_mtok
    starts = {0} | {tier.start for price in listed.values() if isinstance(price, TieredPrices) for tier in price.tiers}
    steps = tuple((start, _rates(listed, start)) for start in sorted(starts))
    fees = {name: _above(getattr(prices, attribute, None), 0) for name, attribute in _FEE_NAMES.items()}
    femtos = {
        "web_search_femtos": to_femtos(upstream.dialect.web_search_usd),
        "gigabyte_femtos": to_femtos(upstream.dialect.container_usd_per_gigabyte),
    } | {name: to_femtos(fee / 1000) for name, fee in fees.items() if fee is not None}
    prices_input, prices_output = listed["input"] is not None, listed["output"] is not None
    standard = Tariff(
        steps, prices_output, **femtos, estimated=False, named_tier=None, prices_input=prices_input, unit_rates=units
    )
    return standard.scaled(_REGIONAL_FACTOR, estimated=False) if upstream.is_regional else standard


def _rates(listed: dict[str, Decimal | TieredPrices | None], start: int) -> Rates:
    prices = {name: _above(price, start) for name, price in listed.items()}
    return Rates.per_million(prices.pop("input"), prices.pop("output"), **prices)


def _above(price: Decimal | TieredPrices | None, start: int) -> Decimal | None:
    if not isinstance(price, TieredPrices):
        return price
    reached = [tier for tier in price.tiers if tier.start <= start]
    return max(reached, key=lambda tier: tier.start).price if reached else price.base
