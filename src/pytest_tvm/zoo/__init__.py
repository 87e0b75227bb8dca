"""Finding and reading models, their stored data and their settings."""
