"""The TVM releases that are known, each with the apache-tvm-ffi that fits it."""

import re

from packaging.version import InvalidVersion, Version

#: release: (apache-tvm, apache-tvm-ffi)
GOOD_PAIRS = {
    "0.25": ("0.25.0.post1", "0.1.12"),
    "0.26": ("0.26.0", "0.1.13.post3"),
    "0.27": ("0.27.0.post1", "0.1.14.post1"),
}


def numbers(version: str) -> tuple[int, ...]:
    """(0, 27, 0) for "0.27.0.post1"."""
    try:
        return Version(version).release
    except InvalidVersion:  # such as a source build without a tag
        return ()


def is_release(name: str) -> bool:
    return bool(re.fullmatch(r"\d+\.\d+|unknown", name))


def release_of(tvm_version: str) -> str:
    return ".".join(map(str, numbers(tvm_version)[:2])) or "unknown"


def ffi_advice(tvm_version: str, ffi_version: str) -> str | None:
    """How to mend a pair that does not fit. Nothing is known of development builds."""
    pair = GOOD_PAIRS.get(release_of(tvm_version))
    if not pair or not ffi_version or "dev" in tvm_version:
        return None
    if numbers(ffi_version) == numbers(pair[1]):
        return None
    return (
        f"apache-tvm-ffi {ffi_version} does not fit TVM {tvm_version}. "
        f'To mend it: pip install "apache-tvm-ffi=={pair[1]}"'
    )
