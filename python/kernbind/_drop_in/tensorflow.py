"""Makes `tf.load_op_library` load bundles, under `kernbind python`."""

import functools
import os
import types
from pathlib import Path
from typing import Any

from kernbind._base.errors import ArgumentValueError
from kernbind._loading.load import load
from kernbind._op.tensorflow_op import TensorFlowOp


def _bundle_for(library: Path) -> Path | None:
    """Returns the bundle that is beside the library, or that was saved under its name."""
    for path in library.parent / f"{library.stem}.kb", library:
        if path.is_file():
            with path.open("rb") as file:
                if file.read(8) == b"KERNBIND":
                    return path.resolve()
    return None


@functools.cache  # As in TensorFlow, a library is loaded once.
def _library(bundle: Path) -> types.ModuleType:
    symbols = load(bundle)._kb_symbols
    if not symbols.tensorflow_ops:
        raise ArgumentValueError(f"{bundle} has no REGISTER_OP; build it with the file that does")
    library = types.ModuleType(bundle.stem)
    for name in symbols.tensorflow_ops:
        op = TensorFlowOp(symbols.native, name, is_bound=True)
        vars(library).update({name: op, op.type.replace(">", "_"): op})
    return library


def patch(module: Any) -> None:
    if module.__name__.endswith("test_util"):  # Its decorators would skip the GPU kernels' tests.
        module.is_gpu_available = lambda *args, **named: True
        return
    original = module.load_op_library

    @functools.wraps(original)
    def load_op_library(library_filename: Any) -> Any:
        bundle = _bundle_for(Path(os.fsdecode(library_filename)))
        return _library(bundle) if bundle else original(library_filename)

    module.load_op_library = load_op_library
