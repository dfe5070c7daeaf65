"""How property tests run."""

from hypothesis import settings


def seeded(examples):
    """The same examples on every run, however loaded the machine is."""
    return settings(derandomize=True, deadline=None, database=None, max_examples=examples)
