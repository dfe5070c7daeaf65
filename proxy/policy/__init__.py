"""Pure: facts, balances and settings in, a decision out. No I/O and no clock."""
