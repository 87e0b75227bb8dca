"""What goes into ISSUE.md, or is attached to it, from the files of a reproducer."""

import zipfile
from pathlib import Path

from pytest_tvm.reproducer import regression
from pytest_tvm.reproducer.facts import Files

ZIP_NAME = "attachment.zip"
#: GitHub's limit on an attached file.
MAX_ZIP_BYTES = 25 * 10**6
_IR_BYTES, _SCRIPT_CHARACTERS = 4000, 30_000


def pack(folder: Path, needed: list[str], *, is_private: bool, names_local_path: bool) -> Files:
    """Reads the folder, and zips the script with what it has `needed`, if pasting will not do."""
    script = (folder / "repro.py").read_text(encoding="utf-8")
    if len(script) > _SCRIPT_CHARACTERS:
        script, needed = "", needed or ["repro.py"]
    has_zip = needed and not is_private and _write_zip(folder, {"repro.py", *needed})
    dumped = sorted((folder / "ir").glob("*.py"))
    dumps = () if is_private else dumped
    return Files(
        script=script,
        attachments=needed,
        zip_name=ZIP_NAME if has_zip else None,
        regression_test=regression.FILE_NAME if (folder / regression.FILE_NAME).exists() else None,
        ir={f.name: f.read_text(encoding="utf-8") for f in dumps if f.stat().st_size <= _IR_BYTES},
        dumped=frozenset(file.name for file in dumped),
        names_local_path=names_local_path,
    )


def _write_zip(folder: Path, names: set[str]) -> bool:
    """GitHub takes neither an .onnx file nor a folder."""
    paths = [
        path for name in sorted(names) for path in (folder / name, *(folder / name).rglob("*"))
    ]
    files = [path for path in paths if path.is_file() and "__pycache__" not in path.parts]
    if sum(file.stat().st_size for file in files) > MAX_ZIP_BYTES:
        return False
    with zipfile.ZipFile(folder / ZIP_NAME, "w", zipfile.ZIP_DEFLATED) as archive:
        for file in files:
            archive.write(file, file.relative_to(folder))
    return True
