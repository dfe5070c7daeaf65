"""The quota file: its schema, and loading and reloading it."""
