"""Lets a process load a TensorFlow SavedModel that has kernbind ops in it. You do not need this
module to call an op on TensorFlow tensors."""

from kernbind._op.adapters import adapter_for

__all__ = ["allow_saved_code"]


def allow_saved_code() -> None:
    """Registers kernbind's op with TensorFlow, and lets loaded models compile and run the source
    that they contain. That code has this process's privileges, so load only trusted models."""
    adapter_for("tensorflow").allow_saved_code()
