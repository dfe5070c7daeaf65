from tests.ledger.conftest import database, ledger, postgres

__all__ = ["database", "ledger", "postgres"]  # a test that takes `ledger` runs once on each database
