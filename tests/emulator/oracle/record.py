"""Records a GPU's answers, with nvcc and CuPy but not kernbind. It needs an H100 or an H200.

cd tests && python -m emulator.oracle.record [--raw FILE.npz]
"""

import argparse
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from . import table
from .families import FAMILIES
from .form import BLOCK, batches_of, source_of
from .values import inputs_of


def compile_batch(forms, capability, path):
    path.with_suffix(".cu").write_text(source_of(forms))
    target = f"arch=compute_{forms[0].capability},code=sm_{capability}"
    command = ["nvcc", "-cubin", "-gencode", target, "-o", path, path.with_suffix(".cu")]
    subprocess.run(command, check=True)
    return str(path)


def gpu_answers(seed=0, scale=1):
    """Yields each form with its answers."""
    import cupy as cp

    batches = [batch for forms in FAMILIES.values() for batch in batches_of(forms)]
    capability = cp.cuda.Device().compute_capability
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        paths = [Path(folder, f"{i}.cubin") for i in range(len(batches))]
        cubins = pool.map(compile_batch, batches, [capability] * len(batches), paths)
        for forms, cubin in zip(batches, cubins, strict=True):
            run = cp.RawModule(path=cubin).get_function("run")
            for which, form in enumerate(forms):
                inputs = cp.asarray(inputs_of(form, seed, scale))
                out = cp.zeros((len(inputs), len(form.results)), np.uint64)
                numbers = np.int32([len(form.results), len(form.inputs), which])
                run((len(inputs) // BLOCK,), (BLOCK,), (out, inputs, *numbers))
                yield form, out.get()


def main():
    import cupy as cp

    parser = argparse.ArgumentParser()
    parser.add_argument("--raw", help="also save every answer here, to study a mismatch")
    raw = parser.parse_args().raw
    answers = dict(gpu_answers())
    table.save(answers, cp.cuda.runtime.getDeviceProperties(0)["name"].decode())
    if raw:
        np.savez_compressed(raw, **{str(table.key_of(form)): out for form, out in answers.items()})


if __name__ == "__main__":
    main()
