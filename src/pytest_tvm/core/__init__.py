"""The values that every other package speaks in, and the errors."""
