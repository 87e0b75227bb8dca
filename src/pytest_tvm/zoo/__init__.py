"""Finding models, their stored data and their settings."""
