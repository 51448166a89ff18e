"""Makes an op from add.cu, and calls it on the arrays of each installed framework."""

import importlib
from pathlib import Path

import kernbind as kb

m = kb.load(Path(__file__).with_name("add.cu"))
add = m.add.op("a[*n], b[*n] -> c[*n]")

print("lists", add([1, 2, 3], [10, 20, 30]).tolist())
for name, make in [
    ("numpy", "asarray"),
    ("torch", "tensor"),
    ("jax.numpy", "asarray"),
    ("tensorflow", "constant"),
    ("cupy", "asarray"),
]:
    try:
        asarray = getattr(importlib.import_module(name), make)
    except ImportError:
        continue
    c = add(asarray([1.0, 2.0, 3.0]), asarray([10.0, 20.0, 30.0]))
    print(name, [float(value) for value in c], type(c).__name__)
