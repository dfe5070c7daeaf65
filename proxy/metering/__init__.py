"""Token bounds and counts, prices, and usage turned into money."""
