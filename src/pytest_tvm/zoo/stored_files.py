"""Where zoos keep test data beside a model."""

import re
from pathlib import Path

STATS_FILE = "turnkey_stats.yaml"


def stored_files(model_path: Path) -> list[Path]:
    """Every file beside the model that can influence its cases."""
    files = [model_path.parent / STATS_FILE]
    for each in sets_beside(model_path):
        files += sorted(each.glob("*.[pP][bB]")) if each.is_dir() else [each]
    return [file for file in files if file.is_file()]


def sets_beside(model_path: Path) -> list[Path]:
    return numbered(model_path.parent, r"test_data_set_(\d+)|test_data_(\d+)\.npz")


def numbered(folder: Path, pattern: str) -> list[Path]:
    matcher = re.compile(pattern, re.IGNORECASE)
    matches = (matcher.fullmatch(path.name) for path in folder.iterdir())
    numbered = sorted((int(match[match.lastindex or 0]), match[0]) for match in matches if match)
    return [folder / name for _, name in numbered]
