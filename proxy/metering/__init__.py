"""Token bounds and counts, prices, and usage turned into money."""

from proxy.core.imports import defer_top_level

defer_top_level("genai_prices")  # it imports an HTTP client, which only a refresh of the prices needs
