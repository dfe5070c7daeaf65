"""Balances, holds and records, in SQL that SQLite and PostgreSQL both run. It knows no policy."""
