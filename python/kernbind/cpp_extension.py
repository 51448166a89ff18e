"""A drop-in for `torch.utils.cpp_extension`. See docs/coming-from-pytorch.md.

>>> from kernbind.cpp_extension import load, load_inline, CUDAExtension, BuildExtension

Every other name of PyTorch's module, such as CUDA_HOME and include_paths, is here too.
"""

from typing import TYPE_CHECKING, Any

from kernbind._drop_in import fall_back
from kernbind._drop_in.jit import load, load_inline

__all__ = ["BuildExtension", "CUDAExtension", "CppExtension", "load", "load_inline"]

if TYPE_CHECKING:
    from kernbind._drop_in.build_ext import BuildExtension, CppExtension, CUDAExtension


def __getattr__(name: str) -> Any:
    """Imports setuptools or PyTorch only for the names that need them."""
    if name in __all__:
        from kernbind._drop_in import build_ext

        return getattr(build_ext, name)
    if name.startswith("__"):
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    return fall_back.pytorchs(name)
