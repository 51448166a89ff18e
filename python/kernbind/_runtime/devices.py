"""Lists the devices, and has the operations that apply to a whole device."""

from typing import Any, NamedTuple

from kernbind import _core

CPU = _core.CONSTANTS["KB_DEVICE_CPU"]


def name_of(number: int) -> str:
    return "cpu" if number == CPU else f"cuda:{number}"


class Device(NamedTuple):
    """A device, as `devices()` lists it. It can be passed as any `device=`."""

    id: str  #: "cuda:N" or "cpu"
    name: str
    capability: tuple[int, int]
    memory: int  #: In bytes.
    limits: dict[str, Any]

    def free_memory(self) -> int:
        """Returns the free bytes. The memory pool counts as used until `release_memory()`."""
        return _core.free_memory(_core.choose_device(self.id))

    def __hash__(self) -> int:
        return hash(self.id)

    def __str__(self) -> str:
        return self.id


def devices() -> list[Device]:
    """Returns every usable GPU, followed by the CPU."""
    return [Device(name_of(n), *_core.describe_device(n)) for n in (*range(_core.gpu_count()), CPU)]


def synchronize(device: object = None) -> None:
    """Waits for all work on the device. Raises any exception from its streams' callbacks."""
    _core.synchronize(_core.choose_device(device))


def release_memory() -> None:
    """Frees the memory pools' unused memory, so that frameworks and other processes can use it."""
    _core.release_memory()
