from tests.ledger.conftest import ledger, postgres

__all__ = ["ledger", "postgres"]  # a test that takes `ledger` runs once on each database
