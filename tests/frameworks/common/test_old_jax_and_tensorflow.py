"""Every entry point refuses a JAX or TensorFlow that is too old, and names its version."""

import re

import numpy as np
import pytest

import kernbind as kb
from kernbind._base import readers
from kernbind._op.adapters import adapter_for
from kernbind._runtime import convert
from support.loading import load_once
from support.ops import MAP


@pytest.mark.parametrize(("name", "version"), [("jax", "0.4.38"), ("tensorflow", "2.17.1")])
def test_every_way_in_is_refused(name, version, require, monkeypatch):
    package, m = require(name), load_once("state.cu", "cpu")
    draw, host = m.draw.op(MAP), np.ones((1, 1), np.float32)
    x = package.device_put(host) if name == "jax" else package.constant(host)
    trace = package.jit if name == "jax" else lambda f: package.function(f, autograph=False)
    monkeypatch.setattr(package, "__version__", version)
    convert._supported.cache_clear()
    adapter_for.cache_clear()
    refusal = re.escape(f"{version} is too old: kernbind needs")
    for way in (
        lambda: draw(x),
        lambda: trace(draw)(x),
        trace(lambda: draw(host)),
        lambda: readers.reader_for(x),  # A direct call asks this once for each type.
        lambda: kb.asarray(x),
        lambda: kb.ops.matmul(x, x),
        *([kb.tensorflow.allow_saved_code] if name == "tensorflow" else []),
    ):
        with pytest.raises(kb.Error, match=refusal):
            way()
    assert m.note.op(MAP)(host, 0) == 1  # Merely importing it is no fault.
