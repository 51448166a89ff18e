"""A pickled module or op carries its code, and loads in another process."""

import copy
import inspect
import os
import pickle
import shutil
import sys
import typing

import numpy as np
import pytest

import kernbind as kb
from support.calls import filled_by, pickled_copy
from support.commands import stdout_of
from support.loading import source_path
from support.ops import ADD, MAP
from support.paths import EXAMPLES, STORED
from support.projects import write


@pytest.fixture
def project(tmp_path):
    """A source with its headers in two folders."""
    files = {
        "src/main.cu": '#include "near.h"\n#include <far.h>\n'
        "template <class T> __global__ void f(T *y, const T *x, int n) {"
        " if (threadIdx.x < n) y[threadIdx.x] = x[threadIdx.x] * NEAR + FAR + DEFINED; }",
        "src/near.h": "#define NEAR 2",
        "include/far.h": "#define FAR 10",
    }
    return write(tmp_path / "project", files)


def load_and_delete(project, device):
    options = {"include_dirs": [project / "include"], "defines": {"DEFINED": 100}}
    m = kb.load(project / "src/main.cu", device=device, **options)
    shutil.rmtree(project)
    return m


def test_a_new_process_needs_neither_the_files_nor_the_cache(project, device, tmp_path, run_python):
    m = load_and_delete(project, device)
    op = m.f.op(MAP)

    @op.vjp
    def _(grad, output, x):
        return op(grad)

    (tmp_path / "data").write_bytes(pickle.dumps((m, op)))
    script = """
        import pickle, sys, torch
        m, op = pickle.load(open(sys.argv[1], "rb"))
        y = [0]
        m.f[1, 1](y, [2], 1)
        x = torch.ones(1, requires_grad=True)
        op(x).backward()
        print(m.device[:3], y, op([1.5]), x.grad.item())
    """
    printed = run_python(script, tmp_path / "data", KERNBIND_CACHE_DIR=tmp_path / "cold")
    assert printed == f"{device[:3]} [114] [113.] 112.0\n"


def test_variables_travel_and_are_then_apart(device):
    m = kb.load(source_path("op_launchers.cu"), device=device)
    amplify = m.amplify.op(MAP)
    for gain in 3, 0:
        m.gain[...] = gain
        assert pickled_copy(amplify)([1]).tolist() == [gain]
    data = pickle.dumps((m, amplify, m.gain))
    (first, op, variable), (second, _, _) = pickle.loads(data), pickle.loads(data)
    first.gain[...] = 5
    assert (op([1]).tolist(), variable[...], second.gain[...], m.gain[...]) == ([5], 5, 0, 0)


def test_auto_is_decided_again(monkeypatch, device):
    monkeypatch.setenv("KERNBIND_DEVICE", device)
    data = pickle.dumps(kb.load(source_path("ops.cu")))
    monkeypatch.setenv("KERNBIND_DEVICE", "cpu")
    assert pickle.loads(data).device == "cpu"


def test_functions_structs_and_results(load):
    m, x = load("ops.cu"), np.float32([[1, 2, 3]])
    for function in m.row_sums.specialize(D=3, STEP=2), m["row_sums<3, 2>"]:
        assert pickled_copy(function).op("x[rows, 3] -> y[rows]", threads="rows")(x).tolist() == [4]
        assert pickled_copy(function.op("x[rows, 3] -> y[rows]", threads="rows"))(x).tolist() == [4]
    assert pickled_copy(m["twice(int *, const int *, int)"].op(MAP))([1]).tolist() == [3]
    originals = m.clip.op(MAP, bind={"line": (1, -0.5)}), m.Range(1, 2), m.Edge.Zero
    clip, limits, edge = pickled_copy(originals)
    assert clip(x, limits, edge).tolist() == [[0.5, 1.5, -0.5]]
    result = pickled_copy(m.split.op("x[*n] -> doubled[*n], rounded[*n]")(x))
    assert result.rounded.tolist() == [[1, 2, 3]]
    assert pickled_copy(load("names.cu").outer).inner is not None


def test_copies_share_the_module(load):
    m = load("ops.cu")
    limits, op = m.Range(1, 2), m.square.op(MAP)
    assert copy.deepcopy([limits, op, m.Edge.Zero]) == [limits, op, m.Edge.Zero]
    assert copy.copy(limits) == limits


def test_a_class_is_refused(load):
    import cloudpickle

    with pytest.raises(TypeError, match="the class Range cannot be pickled"):
        cloudpickle.dumps(load("ops.cu").Range)


def test_damage_and_later_versions_are_refused(load):
    data = pickle.dumps(load("ops.cu").add.op(ADD))
    for old, new, message in [
        (b"INDEX < n", b"INDEX > n", "restoring a saved module: it is damaged"),
        (b"KBMODULE\2", b"KBMODULE\3", "its format is version 3"),
        (b"c[*n]", b"c[9 ]", "restoring a saved op: it is damaged"),
        (b"KBOPDEF\n\1", b"KBOPDEF\n\3", "its format is version 3"),
    ]:
        with pytest.raises(ValueError, match=message):
            pickle.loads(data.replace(old, new))


def test_version_1_still_opens(device, monkeypatch):
    """Never regenerate the stored file: it represents the files that users have."""
    monkeypatch.setenv("KERNBIND_DEVICE", device)
    m, kernel, shift, op = pickle.loads((STORED / "version_1.pickle").read_bytes())
    y = filled_by(kernel[1, 1], [0.0], [1.0], shift, 1)
    assert (m.gain[...], y, op([2.0]).tolist()) == (3, [8], [6.5])
    assert op.torch_op.name().startswith("kernbind::affine_0f29d8d0c66f9c7f")


STORED_NAMES = {
    "_pickling": "array bare_op function instance_of library member op set_backward",
    "_arguments": "_Members _make_result",
    "_array": "asarray",
    "_bench": "Timing bench",
    "_devices": "Device devices release_memory synchronize",
    "_errors": "ArgumentIndexError ArgumentOverflowError ArgumentTypeError ArgumentValueError "
    "OutOfMemoryError SourceFileError UnknownNameError UnsupportedError",
    "_facts": "Facts",
    "_jax_state": "StateEffect",
    "_load": "load load_source",
    "_magic": "load_ipython_extension",
    "_module": "Namespace",
    "_op": "Op",
    "_op_fx": "run run_builtin run_in_order",
    "_publication": "_check_reopened",
    "_shipped": "install",
    "_streams": "current_stream",
    "_tuning": "Trial Tuning",
    "_values": "Marked const strided",
    "_variable": "Variable",
    "ops": "add matmul rgb_to_gray",
}


@pytest.mark.parametrize("module", STORED_NAMES)
def test_stored_names_are_still_read_and_written(module, require):
    if framework := {"_jax_state": "jax", "_op_fx": "torch"}.get(module):
        require(framework)
    for name in STORED_NAMES[module].split():
        reference = f"ckernbind.{module}\n{name}\n".encode()
        found = pickle.loads(reference + b".")
        assert require("cloudpickle").dumps(found, protocol=0).startswith(reference)


def test_classes_with_stored_names_can_be_inspected():
    assert "class Device" in inspect.getsource(type(kb.devices()[0]))
    assert "_kb_symbols" in typing.get_type_hints(kb.Module)


def test_a_dask_cluster(require, project, device, tmp_path):
    array, distributed = require("dask.array"), require("distributed")
    op = load_and_delete(project, device).f.op(MAP)
    x = array.arange(1000, chunks=125, dtype=np.float32)
    specs = {
        name: {
            "cls": distributed.Nanny,
            "options": {"nthreads": 2, "env": {"KERNBIND_CACHE_DIR": str(tmp_path / name)}},
        }
        for name in ("first", "second")
    }
    scheduler = {
        "cls": distributed.Scheduler,
        "options": {"host": "127.0.0.1", "port": 0, "dashboard_address": "127.0.0.1:0"},
    }
    with (
        distributed.SpecCluster(specs, scheduler) as cluster,
        distributed.Client(cluster) as client,
    ):
        assert len({os.getpid(), *client.run(os.getpid).values()}) == 3
        np.testing.assert_array_equal(x.map_blocks(op).compute(), np.arange(1000) * 2 + 110)
        for name in specs:
            assert client.submit(op, [1], workers=[name], pure=False).result() == [112]
    assert all(any((tmp_path / name).glob("*.kbc")) for name in specs)


@pytest.mark.slow
def test_ddp_on_one_cold_cache(device, tmp_path):
    def run(*command, **variables):
        if device == "cpu":
            variables["CUDA_VISIBLE_DEVICES"] = ""
        printed = stdout_of(sys.executable, *command, GLOO_SOCKET_IFNAME="lo", **variables)
        return float(printed.split()[-1])

    torchrun = "-m torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node 4"
    shared = run(*torchrun.split(), EXAMPLES / "ddp.py", KERNBIND_CACHE_DIR=str(tmp_path))
    assert len(list(tmp_path.glob("*.kbc"))) == 3  # The source, and an instance of each kernel.
    assert shared == pytest.approx(run(EXAMPLES / "train.py", "torch"), rel=1e-3)
