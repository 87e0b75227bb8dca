"""The pytest front door: options, collection, fixtures and hooks."""
