"""Choosing the database by its location, and bringing its format up to date."""

from importlib.util import find_spec
from pathlib import Path

from proxy.ledger.database import Database, LedgerError
from proxy.ledger.sqlite import Sqlite

MIGRATIONS = sorted(Path(__file__).with_name("migrations").glob("*.sql"))


def database_at(location: str) -> Database:
    scheme, is_url, _ = location.partition("://")
    if not is_url:
        return Sqlite(Path(location).expanduser().absolute())
    if scheme not in ("postgresql", "postgres"):
        raise LedgerError(f"a ledger is a file's path or a postgresql:// URL, not {scheme}://")
    if not find_spec("psycopg"):
        raise LedgerError("a PostgreSQL ledger needs: pip install 'spendgate[postgres]'")
    from proxy.ledger.postgres import Postgres

    return Postgres(location)


def migrate(db: Database) -> None:
    """Under the write lock, so that replicas which start together do it once."""
    with db.transaction(write=True):
        db.define("CREATE TABLE IF NOT EXISTS ledger_format (version BIGINT NOT NULL)")
        [(found,)] = db.run("SELECT COALESCE(MAX(version), 0) FROM ledger_format")
        if found > len(MIGRATIONS):
            raise LedgerError(
                f"{db.name} has ledger format {found}, and this spendgate reads up to {len(MIGRATIONS)}; upgrade it"
            )
        for version, migration in enumerate(MIGRATIONS[found:], found + 1):
            for statement in migration.read_text().strip().removesuffix(";").split(";\n"):
                db.define(statement)
            db.run("INSERT INTO ledger_format (version) VALUES (?)", [version])
