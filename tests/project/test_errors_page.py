"""docs/errors.md quotes real messages.

Each fragment in the first cell of a row must appear in one of kernbind's string literals. If a
message is assembled from several literals, add an entry to CAUSES that provokes the message.
"""

import ast
import builtins
import functools
import os
import re
import shutil
import warnings
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pytest
import torch

import kernbind as kb
from kernbind._loading.load import build
from support.paths import ROOT
from support.projects import make_library

PAGE = (ROOT / "docs/errors.md").read_text()
BUNDLE = ROOT / "tests/stored/version_1.kb"
MAP = "x[n] -> y[n]"
SOURCE = """
#include <assert.h>
#include <stdlib.h>

struct Plain { float a, b; };
struct Range { float low, high = 1; };
namespace at { struct Tensor { Tensor(const Tensor &); }; }
__constant__ float gain[2];

__global__ void copy(float *y, const float *x, int n) {
    if (threadIdx.x < n) y[threadIdx.x] = x[threadIdx.x];
}
__global__ void grow(float *y, const float *x, int n, int length) {}
__global__ void precise(float *y, const double *x, int n) {}
__global__ void wide(float4 *x) {}
__global__ void many(Plain *all) {}
__global__ void one(Plain plain) {}
__global__ void clip(Range range) {}
template <int N> __global__ void tile() {}
__global__ void ptx() { asm volatile("wgmma.fence.sync.aligned;"); }
__global__ void positive(int n) { assert(n > 0); }
__global__ void spin(int *x) { while (!atomicAdd(x, 0)); }
__global__ void stuck() { if (threadIdx.x) __syncthreads(); else __syncwarp(); }
__global__ void race(int *x) { *x = threadIdx.x; }
__global__ void early(int *x) { __shared__ int s[2]; s[threadIdx.x] = 1; *x = s[1]; }
__global__ void split() {
    if (threadIdx.x) __syncthreads();
    else __syncthreads();
}
__global__ void fresh(int *x) { *x = *(int *)malloc(4); }
__device__ int deep(int n) { volatile int a[1024]; a[0] = n; return n ? deep(n - 1) + a[0] : 0; }
__global__ void recurse(int *y) { *y = deep(1 << 20); }

void launch(int threads) { positive<<<1, threads>>>(1); }
void allocate() { void *p; cudaMalloc(&p, size_t(1) << 60); }
cudaError_t invalid() { return cudaErrorInvalidValue; }
int status(float *y, const float *x, int n) { return 0; }
void quit() { exit(1); }
void store(int *p) { *p = 1; }
void fling() { throw 1; }
void elsewhere();
void incomplete() { elsewhere(); }
void tensor(at::Tensor t) {}
void pick(int) {}
void pick(float *) {}
"""

x, y = np.ones((2, 8), np.float32)
on_cpu = functools.partial(kb.load_source, device="cpu")


@functools.cache
def checked():
    return on_cpu(SOURCE, check=True)


def leaf():
    return torch.ones(8, requires_grad=True)


def sized(m, length):
    return m.copy.op(f"x[n] -> y[{length}]", threads="n")(x)


def with_vjp(op):
    op.vjp(lambda grad, *_: grad)
    return op


def under(context, function, *args):
    with context:
        return function(*args)


def setting(**variables):
    return mock.patch.dict(os.environ, variables)


def load_bytes(name, data):
    Path(name).write_bytes(data)
    return kb.load(name, device="cpu")


def library(text):
    library = make_library(Path("libit.so"), text, "-nostdlib", language="c++", soname=False)
    return kb.load(library, device="cpu")


def build_for(arch):
    if not shutil.which("nvcc"):
        pytest.skip("nvcc is not on PATH")
    build(b"void f() {}", arch=arch)


def jax_on_cpu():
    return jax.device_put(x, jax.devices("cpu")[0])


# Each takes the module of SOURCE, and raises or warns.
CAUSES = {
    "no C++ compiler was found": lambda m: under(setting(CXX="/none"), on_cpu, SOURCE),
    "cannot read …: No such file or directory": lambda m: kb.load("none.cu", device="cpu"),
    "does not compile for": lambda m: on_cpu("#error no"),
    "no function was found in": lambda m: on_cpu("__device__ void f() {}"),
    "has no '…'; did you mean": lambda m: m.cpoy,
    "dir() lists what it has": lambda m: m.deep,
    "is over the limit of": lambda m: m.copy.op(MAP + " " * 4096),
    "needs float32, got float64": lambda m: m.copy[1, 8](y, np.ones(8), 8),
    "has the wrong byte order": lambda m: m.copy[1, 8](y, x.astype(">f4"), 8),
    "is not contiguous": lambda m: m.copy[1, 8](y, x[::2], 4),
    "must be aligned to … bytes": lambda m: m.wide[1, 1](x[1:5]),
    "is writable, but the array is read-only": lambda m: m.copy[1, 8](jax_on_cpu(), x, 8),
    "needs a gradient, and autograd cannot see a direct call": lambda m: m.wide[1, 1](leaf()),
    "a raw address goes in kb.pointer": lambda m: m.copy[1, 8](y, x.ctypes.data, 8),
    "needs an integer, got the float": lambda m: m.copy[1, 8](y, x, 16 / 2),
    "the grid needs integers": lambda m: m.copy[8 / 8, 8](y, x, 8),
    "holds -2147483648 to 2147483647, got": lambda m: m.copy[1, 8](y, x, 2**31),
    "needs a last axis of … to hold one": lambda m: m.many[1, 1](x[:3]),
    "needs the layout": lambda m: m.many[1, 1](np.zeros(2, "f4,f8")),
    "needs a value for its member": lambda m: m.one[1, 1]({"a": 1}),
    "constructor and default values do not run": lambda m: m.Range(low=0),
    "is missing; the signature is": lambda m: m.copy[1, 8](y, x),
    "takes … arguments, got": lambda m: m.copy[1, 8](y, x, 8, 8),
    "it is a kernel, which needs a launch size": lambda m: m.copy(y, x, 8),
    "takes no [grid, block]": lambda m: m.launch[1, 1](1),
    "cannot be deduced from the arguments": lambda m: m.tile[1, 1](),
    "no overload takes these arguments": lambda m: m.pick(0.5),
    "which only C++ can construct": lambda m: m.tensor(x),
    "it needs the symbol …, which is missing": lambda m: m.incomplete(),
    "its host code used the bad address": lambda m: m.store(None),
    "which JAX has only after": lambda m: m.precise.op(MAP)(jax_on_cpu()),
    "cannot assign to": lambda m: setattr(m, "gain", [1, 2]),
    "this would change a temporary copy": lambda m: m.gain[...].fill(1),
    "the contract has '…', which is not a parameter": lambda m: m.copy.op("x[n] -> out[n]"),
    "is left out; name it in the contract": lambda m: m.copy.op("-> y[8]"),
    "give threads= or grid=": lambda m: m.copy.op("x[n, k] -> y[n]"),
    "has no value: it is not an input's dimension": lambda m: sized(m, "k"),
    "has shape …, but the contract has": lambda m: m.copy.op(MAP)(x.reshape(2, 4)),
    "it requires …; here": lambda m: m.copy.op(MAP, requires="n > 8")(x),
    "has a negative size": lambda m: sized(m, "n - 9"),
    "divides by zero": lambda m: sized(m, "n // (n - 8)"),
    "overflows 64 bits": lambda m: sized(m, f"n * {2**62}"),
    "array but '…' is a … one; convert one of them": lambda m: m.copy.op(MAP)(leaf(), out=y),
    "cannot be differentiated, since it has no backward": (
        lambda m: m.copy.op(MAP)(leaf()).sum().backward()
    ),
    "autograd cannot follow a call with out=": lambda m: m.copy.op(MAP)(leaf(), out=torch.ones(8)),
    "out= needs arrays that can change": lambda m: m.copy.op(MAP)(jax_on_cpu(), out=jax_on_cpu()),
    "is not known while tracing": (
        lambda m: jax.jit(m.grow.op("x[n] -> y[length]", threads="n"))(jax_on_cpu(), 3)
    ),
    "threads; this kernel allows at most": lambda m: m.copy[1, 2000](y, x, 8),
    "needs at least 1 block on each axis": lambda m: m.copy[(1, 65536), 8](y, x, 8),
    "shared memory are over the device's limit": lambda m: m.copy[1, 8, 1 << 20](y, x, 8),
    "its launch of … failed": lambda m: m.launch(2000),
    "a CUDA call failed": lambda m: m.allocate(),
    "it returned cudaError": lambda m: m.invalid(),
    "it called exit(": lambda m: m.quit(),
    "it threw a C++ exception": lambda m: m.fling(),
    "assertion … failed": lambda m: m.positive[1, 1](0),
    "out of memory on": lambda m: kb.empty(2**50, device="cpu"),
    "cannot be captured in a graph": lambda m: under(kb.Graph(device="cpu"), m.wide[1, 1], x),
    "a graph cannot capture": (
        lambda m: under(kb.Graph(device="cpu"), kb.empty(1, device="cpu").numpy)
    ),
    "the CPU back end cannot run this": lambda m: m.ptx[1, 1](),
    "stack overflow": lambda m: m.recurse[1, 1]([0]),
    "deadlock: … has spun for": (
        lambda m: under(setting(KERNBIND_SPIN_SECONDS="0.01"), m.spin[1, 1], [0])
    ),
    "names lanes that wait elsewhere": lambda m: m.stuck[1, 32](),
    "overrun at": lambda m: checked().copy[1, 9](y.copy(), x, 9),
    "invalid access at": lambda m: checked().copy[1, 8](None, x, 8),
    "race at": lambda m: checked().race[1, 2]([0]),
    "divergent barrier at": lambda m: checked().split[1, 2](),
    "unwritten shared memory at": lambda m: checked().early[1, 1]([0]),
    "unwritten memory at": lambda m: checked().fresh[1, 1]([0]),
    "unwritten output": lambda m: checked().copy.op(MAP, grid=1, block=4)(x),
    "checks run on the CPU": lambda m: kb.load_source(SOURCE, device="cuda", check=True),
    "checks are compiled into the code": lambda m: kb.load(BUNDLE, check=True),
    "it is damaged": lambda m: load_bytes("cut.kb", BUNDLE.read_bytes()[:-1]),
    "it was written by a newer kernbind": (
        lambda m: load_bytes("new.kb", b"KERNBIND\xff" + BUNDLE.read_bytes()[9:])
    ),
    "build the bundle again with that among its instances": (
        lambda m: kb.load(BUNDLE, device="cpu")["scale<double>"]
    ),
    "undefined symbol …, which … needs": lambda m: library("void g(); void f() { g(); }"),
    "load it with headers=": lambda m: library("void f() {}").f(),
    "is an output, but its pointer is const": lambda m: m.copy.op("y[n] -> x[n]"),
    "and success is": lambda m: m.status.op(MAP, host=True, success=1)([1]),
    "fatal error: …: No such file or directory": lambda m: on_cpu("#include <none.h>"),
    "cannot find -l": lambda m: on_cpu("void f() {}", libraries=["none"]),
    "NVRTC was not found": lambda m: build_for("sm_20"),
    "only an op can be traced": lambda m: jax.jit(lambda a: m.wide[1, 1](a))(jax_on_cpu()),
    "can't apply forward-mode autodiff": (
        lambda m: jax.jacfwd(with_vjp(m.copy.op(MAP)))(jax_on_cpu())
    ),
    "You must implement the jvp function": (
        lambda m: torch.func.jacfwd(with_vjp(m.copy.op(MAP)))(torch.ones(8))
    ),
}

# Other programs' words that are neither provoked here nor in kernbind's source, and why not.
UNCHECKED = {
    "unsupported GNU version": "needs a gcc that is newer than nvcc",
    "We failed to resolve torch.ops.kernbind": "needs a second process with PyTorch",
    "No registered 'Kernbind' OpKernel for XLA": "test_docs.py has it, where TensorFlow is loaded",
    "Op type not registered 'Kernbind'": "needs a second process with TensorFlow",
}

# For each row of the table of exceptions.
CAUGHT = {
    "TypeError": CAUSES["needs float32, got float64"],
    "ValueError": CAUSES["is not contiguous"],
    "OverflowError": CAUSES["holds -2147483648 to 2147483647, got"],
    "IndexError": lambda m: kb.empty(1, device="cpu")[1],
    "AttributeError": CAUSES["has no '…'; did you mean"],
    "KeyError": lambda m: m["cpoy"],
    "FileNotFoundError": CAUSES["cannot read …: No such file or directory"],
    "kb.CompileError": CAUSES["no C++ compiler was found"],
    "kb.DeviceError": CAUSES["out of memory on"],
    "MemoryError": CAUSES["out of memory on"],
    "kb.CheckError": CAUSES["race at"],
    "kb.Error": CAUSES["the CPU back end cannot run this"],
}


def first_cells(heading):
    """Returns the `quoted` texts in the first column of every table that has `heading` there."""
    tables = re.findall(rf"(?m)^\| {heading} \|.*\n\|[-|]+\n((?:\|.*\n)+)", PAGE)
    rows = [re.findall("`(.+?)`", row.split("|")[1]) for row in "".join(tables).splitlines()]
    assert rows
    assert all(rows)
    return [quoted for row in rows for quoted in row]


FRAGMENTS = first_cells("message")


def has(text, fragment):
    return re.search(".+".join(map(re.escape, fragment.split("…"))), text)


def c_literals(text):
    """Yields C string literals, joining adjacent ones and skipping comments and characters."""
    string = r'"((?:\\.|[^"\\\n])*)"'
    for found in re.finditer(rf"//.*|/\*(?s:.*?)\*/|'(?:\\.|[^'\\])'|((?:{string}\s*)+)", text):
        if found[1]:
            yield "".join(re.findall(string, found[1])).replace('\\"', '"')


def python_literals(node):
    if isinstance(node, ast.JoinedStr):
        yield "".join(x.value if isinstance(x, ast.Constant) else "{}" for x in node.values)
    elif isinstance(node, ast.Constant):
        yield str(node.value)
    elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):  # A docstring.
        for child in ast.iter_child_nodes(node):
            yield from python_literals(child)


def literals():
    for path in [*ROOT.glob("src/**/*"), *ROOT.glob("python/**/*")]:
        if path.suffix in (".c", ".cpp", ".h"):
            yield from c_literals(path.read_text())
        elif path.suffix == ".py":
            yield from python_literals(ast.parse(path.read_text()))


@pytest.fixture(scope="module")
def m():
    return on_cpu(SOURCE)


@pytest.mark.parametrize("fragment", CAUSES)
def test_provoked(m, fragment, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CXX", "g++")  # The page quotes g++'s messages, in English.
    monkeypatch.setenv("LC_ALL", "C")
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "kernbind: ", RuntimeWarning)
        warnings.simplefilter("ignore", FutureWarning)  # PyTorch's forward mode has some.
        with pytest.raises((kb.Error, RuntimeWarning, TypeError, NotImplementedError)) as caught:
            CAUSES[fragment](m)
    assert has(str(caught.value), fragment)


def test_the_other_messages_are_in_the_source():
    text = "\n".join(literals())
    others = [x for x in FRAGMENTS if x not in CAUSES and x not in UNCHECKED]
    assert [fragment for fragment in others if not has(text, fragment)] == []


def test_the_lists_here_follow_the_page():
    assert len(FRAGMENTS) == len(set(FRAGMENTS))
    assert {*CAUSES, *UNCHECKED} - {*FRAGMENTS} == set()
    assert list(CAUGHT) == first_cells("catch")


@pytest.mark.parametrize("name", CAUGHT)
def test_exceptions(m, name):
    kind = getattr(kb if "." in name else builtins, name.removeprefix("kb."))
    with pytest.raises(kind) as caught:
        CAUGHT[name](m)
    assert isinstance(caught.value, kb.Error)
