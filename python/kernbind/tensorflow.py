"""For processes that load a TensorFlow SavedModel with kernbind's ops in it. Calling an op on
TensorFlow's tensors needs nothing from here."""

from kernbind._op.adapters import adapter_for

__all__ = ["allow_saved_code"]


def allow_saved_code() -> None:
    """Registers kernbind's op with TensorFlow, and lets a loaded model compile and run the source
    that it carries. That source can do whatever this process can: load only models you trust."""
    adapter_for("tensorflow").allow_saved_code()
