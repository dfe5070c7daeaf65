"""The routes and the console."""
