"""The devices, and what concerns a whole one."""

from typing import Any, NamedTuple

from kernbind import _core

CPU = _core.CONSTANTS["KB_DEVICE_CPU"]


def name_of(number: int) -> str:
    return "cpu" if number == CPU else f"cuda:{number}"


class Device(NamedTuple):
    """One of `devices()`. It serves as a `device=`."""

    id: str  #: "cuda:N" or "cpu"
    name: str
    capability: tuple[int, int]
    memory: int  #: In bytes.
    limits: dict[str, Any]

    def free_memory(self) -> int:
        """In bytes. What kernbind's pool holds is not free until `release_memory()`."""
        return _core.free_memory(_core.choose_device(self.id))

    def __hash__(self) -> int:
        return hash(self.id)

    def __str__(self) -> str:
        return self.id


def devices() -> list[Device]:
    """Every GPU that can be used, and then the CPU."""
    return [Device(name_of(n), *_core.describe_device(n)) for n in (*range(_core.gpu_count()), CPU)]


def synchronize(device: object = None) -> None:
    """Waits for all work on the device. Raises the exception of any stream's callback."""
    _core.synchronize(_core.choose_device(device))


def release_memory() -> None:
    """Frees what the pools hold of dropped arrays, for other libraries and processes to use."""
    _core.release_memory()
