"""The style of the TOML that we write. tomlkit is slow to import, so import this on first use."""

from typing import Any

import tomlkit
from tomlkit.items import InlineTable, Key, KeyType, SingleKey


def quoted_key(name: str) -> Key:
    return SingleKey(name, KeyType.Basic)


def inline_table(values: dict[str, Any]) -> InlineTable:
    """Such as { status = "passed" }."""
    table = tomlkit.inline_table().add(tomlkit.ws(" "))
    for key, value in values.items():
        table[key] = inline_table(value) if isinstance(value, dict) and value else value
    return table.add(tomlkit.ws(" "))
