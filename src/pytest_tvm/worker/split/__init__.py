"""The jobs behind `adapt --split`."""
