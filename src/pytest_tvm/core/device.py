"""Where a build runs, as --tvm-device names it."""

import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from pytest_tvm.core.errors import UsageError, did_you_mean

_NAMES = ("local", "none", "qemu")
_FORMS = "local, none, qemu, rpc://host:port or tracker://host:port/key"
#: What a kernel's crash on a server looks like from here: TVM's RPC does not name the signal.
SESSION_DIED = "the device's process died"
SERVER_DIED = "the device's process died and took its server down"


class DeviceError(UsageError):
    """The device is absent, busy, full or unplugged. That is never TVM's fault."""


class KernelDiedError(Exception):
    """A kernel crashed or hung in another process. The arguments are those of a `Death`."""


@dataclass(frozen=True)
class Device:
    """One of `_NAMES`, or an RPC server or tracker with its address."""

    kind: str
    host: str = ""
    port: int = 0
    key: str = ""

    @property
    def is_remote(self) -> bool:
        """Whether builds are linked, and run in another process through TVM's RPC."""
        return self.kind not in ("local", "none")

    def __str__(self) -> str:
        if not self.host:
            return self.kind
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.kind}://{host}:{self.port}{'/' if self.key else ''}{self.key}"


def parse_device(text: str) -> Device:
    """Raises ValueError. Letter case matters in the key alone."""
    text = text.strip()
    if text.lower() in _NAMES:
        return Device(text.lower())
    if "@" in text:  # not repeated, since it may hold a password
        raise ValueError("a device has no user or password: TVM's RPC has no authentication")
    if not re.match(r"(rpc|tracker)://", text, re.IGNORECASE):
        is_address = re.fullmatch(r"[^/\s]+:[0-9]+", text)
        hint = f" Did you mean 'rpc://{text}'?" if is_address else did_you_mean(text, _NAMES)
        if text.lower() in ("cuda", "gpu", "opencl", "metal", "rocm", "vulkan", "webgpu"):
            hint = " A kind of GPU is a target, as in --tvm-target=cuda"
        raise ValueError(f"a device is {_FORMS}, not {text!r}{'.' if hint else ''}{hint}")
    try:
        parts = urlsplit(text)
        device = Device(parts.scheme, parts.hostname or "", parts.port or 0, parts.path.strip("/"))
    except ValueError:
        device = Device("")
    if not (device.host and device.port) or re.search(r"[\s?#]", text):
        raise ValueError(f"a device is {_FORMS} with a port from 1 to 65535, not {text!r}")
    if device.kind == "tracker" and not device.key:
        raise ValueError(f"a tracker needs the key of its devices, as in {device}/rasp4b")
    return device
