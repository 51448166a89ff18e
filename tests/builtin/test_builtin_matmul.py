"""kb.ops.matmul: its shape rules, each of its kernels, and its accuracy on a GPU."""

import functools
import itertools
import tracemalloc

import numpy as np
import pytest
import torch

import kernbind as kb
from support.frameworks import gradients, torch_capture
from support.loading import source_path
from support.ops import SLOW, forced_matmul
from support.paths import KERNELS

matmul = kb.ops.matmul
U = 2.0**-24
METHODS = ["auto", "fp32"]


def whole_numbers(*shape, seed=0):
    """Returns random whole floats, small enough that every matrix product is exact."""
    return np.random.default_rng([seed, *shape]).integers(-8, 9, shape).astype(np.float32)


# ---- NumPy's rules.

SHAPES = [
    ((3, 4), (4, 5)),
    ((4,), (4,)),
    ((4,), (4, 5)),
    ((3, 4), (4,)),
    ((2, 3, 4), (2, 4, 5)),
    ((2, 3, 4), (4, 5)),
    ((2, 3, 4), (4,)),
    ((3, 4), (2, 4, 5)),
    ((4,), (2, 4, 5)),
    ((2, 1, 3, 4), (6, 4, 5)),
    ((1, 3, 4), (2, 4, 5)),
    ((3, 0), (0, 5)),
    ((0, 4), (4, 5)),
    ((0, 3, 4), (4, 5)),
]


@pytest.mark.usefixtures("matmul_route")
def test_shapes_in_every_framework(xp):
    for left, right in SHAPES:
        a, b = whole_numbers(*left), whole_numbers(*right, seed=1)
        found = xp.read(matmul(xp.from_numpy(a), xp.from_numpy(b)))
        np.testing.assert_array_equal(found, a @ b, strict=True)


@pytest.mark.usefixtures("matmul_route")
def test_gradients(differentiable):
    xp = differentiable
    for left, right in SHAPES[:11]:
        a, b = whole_numbers(*left), whole_numbers(*right, seed=1)
        weights = whole_numbers(*(a @ b).shape, seed=2)
        leaves = [torch.tensor(x, requires_grad=True) for x in (a, b)]
        expected = torch.autograd.grad(torch.matmul(*leaves), leaves, torch.tensor(weights))
        function = functools.partial(lambda w, a, b: matmul(a, b) * w, xp.array(weights))
        slopes = gradients(xp, function, xp.array(a), xp.array(b))
        for found, wanted in zip(slopes, expected, strict=True):
            np.testing.assert_array_equal(xp.read(found), wanted.numpy(), strict=True)


@pytest.mark.usefixtures("matmul_route")
def test_lists(xp):
    assert xp.list(matmul(xp.array([[1, 2], [3, 4]]), [1, 10])) == [21, 43]
    assert matmul([[1, 2]], [[3], [4]]).tolist() == [[11]]


@pytest.mark.usefixtures("matmul_route")
def test_out(mutable):
    a, out = mutable.array([[1, 2], [3, 4]]), mutable.array([0, 0])
    assert matmul(a, a[0], out=out) is out
    assert matmul(a, a, out=a) is a
    assert (mutable.list(out), mutable.list(a)) == ([5, 11], [[7, 10], [15, 22]])
    for b in a, a[0]:
        with pytest.raises(ValueError, match="shape"):
            matmul(a, b, out=mutable.array([[[0, 0]] * 2] * 2))


@pytest.mark.parametrize(
    ("a", "b", "kind", "message"),
    [
        ((2, 3), (2, 3), ValueError, r"'b' has shape \(2, 3\)"),
        ((3,), (2,), ValueError, "a row for each of a's columns"),
        ((2, 3, 3), (4, 3, 3), ValueError, "do not broadcast"),
        ((), (3,), ValueError, "'a' needs one or more axes"),
        (np.ones((3, 3)), (3, 3), TypeError, "'a' .*needs float32, got float64; convert"),
        (None, (3, 3), TypeError, "'a' needs an array, got NoneType"),
        (torch.ones(3, 3), (3, 3), TypeError, "'b' is a NumPy array but 'a' is a PyTorch one"),
    ],
)
def test_refusals(a, b, kind, message):
    a, b = (np.ones(x, np.float32) if type(x) is tuple else x for x in (a, b))
    with pytest.raises(kind, match=rf"^matmul\(\): .*{message}") as refusal:
        matmul(a, b)
    assert isinstance(refusal.value, kb.Error)


@pytest.mark.usefixtures("matmul_route")
@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_the_routes_agree():
    a = whole_numbers(2, 2)
    assert matmul(np.matrix(a), a[0]).tolist() == (a @ a[0]).tolist()
    with torch.autocast("cpu"):
        assert matmul(torch.tensor(a), torch.tensor(a)).dtype == torch.float32
    for odd in np.ma.array(a, mask=np.eye(2)), a.astype(">f4"):
        with pytest.raises((TypeError, ValueError), match="masked|order|endian"):
            matmul(odd, a)
    with pytest.raises(ValueError, match="is broadcast"):
        matmul(a, a[0], out=np.lib.stride_tricks.as_strided(a.copy(), (2,), (0,)))


@pytest.mark.usefixtures("matmul_route")
def test_a_batch_of_views_is_not_copied():
    x, w = whole_numbers(4, 16, 3000), whole_numbers(16, 2)
    for a, b in (x.swapaxes(1, 2), w), (x.swapaxes(1, 2), w[:, 0]), (x[0].T.view(np.memmap), w):
        np.testing.assert_array_equal(matmul(a, b), a @ b)
        tracemalloc.start()
        matmul(a, b)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < a.nbytes / 2


def test_an_unknown_method():
    with pytest.raises(ValueError, match="method must be 'auto' or 'fp32', got 'tf32'"):
        matmul([[1]], [[1]], "tf32")


def test_with_no_gpu_nothing_is_compiled(run_python):
    script = """
        import numpy as np, kernbind as kb
        a = np.random.default_rng(0).random((300, 300), np.float32)
        print(np.array_equal(kb.ops.matmul(a, a), a @ a))
    """
    assert run_python(script, KERNBIND_DEVICE="cpu", CXX="/no/such/compiler") == "True\n"


# ---- Each kernel, whatever the plan would choose.


LAYOUTS = [
    lambda x: x,
    lambda x: x.mT.contiguous().mT,
    lambda x: torch.nn.functional.pad(x, (1, 2), value=np.nan)[..., 1:-2],
    lambda x: torch.stack([x, x * np.nan], -1)[..., 0],
]


@pytest.mark.parametrize("swapped", [False, True])
def test_every_way_on_every_layout(device, swapped):
    m, op = forced_matmul(device)
    shapes = [(2, 68, 132, 300, 1), (1, 131, 67, 273, 3), (2, 1, 36, 1100, 17), (1, 33, 1, 4200, 1)]
    ran = set()
    for way, (batch, rows, columns, k, slices) in itertools.product(range(m.way_count()), shapes):
        a = torch.from_numpy(whole_numbers(batch, rows, k)).to(device)
        b = torch.from_numpy(whole_numbers(batch, k, columns)).to(device)
        if not m.can_run(way, swapped, rows, columns):
            continue
        ran.add(way)
        for left, right in (0, 0), (0, 1), (1, 0), (1, 1), (2, 3), (3, 2):
            out = torch.full((batch, rows, columns), np.nan, device=device)
            op(LAYOUTS[left](a), LAYOUTS[right](b), way, swapped, slices, out=out)
            assert torch.equal(out, a @ b), (way, rows, columns, left, right)
    # The tensor cores need Hopper, and are never swapped. Four tilings need more than Pascal has.
    assert len(ran) >= m.way_count() - (1 if m.own_limits().shared_per_block > 48 << 10 else 5)


def test_the_plan_keeps_within_its_work_space(device):
    m, _ = forced_matmul(device)
    a = torch.from_numpy(whole_numbers(48, 3000)).to(device)
    for size in 0, 20_000, 4 << 20:
        c = torch.full((48, 48), np.nan, device=device)
        work = torch.full((size + 4096,), 7, dtype=torch.uint8, device=device)
        m.matmul(c, a, a, 1, 48, 48, 3000, 0, 3000, 1, 0, 1, 3000, work, size, True)
        assert torch.equal(c, a @ a.T)
        assert (work[size:] == 7).all()


# Multiprocessors, threads on each, and KiB of shared memory on each and for a block.
GPUS = {
    "P100": (56, 2048, 64, 48),
    "GTX 1080": (20, 2048, 96, 48),
    "V100": (80, 2048, 96, 96),
    "T4": (40, 1024, 64, 64),
    "A100": (108, 2048, 164, 163),
    "RTX 3090": (82, 1536, 100, 99),
    "RTX 4090": (128, 1536, 100, 99),
    "H200": (132, 2048, 228, 227),
    "B200": (148, 2048, 228, 227),
    "RTX 5090": (170, 1536, 100, 99),
}


@pytest.mark.parametrize("gpu", GPUS)
def test_plans_keep_within_each_gpu(gpu):
    m, _ = forced_matmul("cpu")
    processors, threads, per_processor, per_block = GPUS[gpu]
    limits = processors, threads, per_processor << 10, per_block << 10
    sizes = 1, 3, 16, 33, 100, 512, 4096, 50_000
    plans = [m.plan_within(*limits, *shape, True) for shape in itertools.product(sizes, repeat=3)]
    for plan in plans:
        assert plan.way > 0  # Way 0 is the tensor-core kernel, which the CPU lacks.
        assert plan.shared_bytes <= per_block << 10
        assert plan.resident * plan.shared_bytes <= per_processor << 10
        assert 0 < plan.resident * plan.threads <= threads
    assert any(plan.shared_bytes > 48 << 10 for plan in plans) == (per_block > 48)


def test_the_limits_are_the_devices(device):
    found = forced_matmul(device)[0].own_limits()
    limits = kb.devices()[0 if device == "cuda" else -1].limits
    assert found.processors == limits["processors"]
    assert found.threads_per_processor == limits["threads_per_processor"]
    assert found.shared_per_processor >= found.shared_per_block == limits["shared_bytes"]


# ---- On the GPU.


def normal(*shape):
    return torch.randn(*shape, device="cuda")


def uniform(*shape):
    return torch.rand(*shape, device="cuda")


def grades(*shape):
    return 10 ** (uniform(*shape) * 32 - 16)


def graded_along_k(m, n, k):
    scale = grades(k)
    return normal(m, k) * scale, normal(k, n) / scale[:, None]


def with_timestamps(m, n, k):
    a, b = normal(m, k) * 1e-3, normal(k, n)
    a[:, 0], b[0, ::2] = 1.7e12, 0
    return a, b


INPUTS = {
    "normal": lambda m, n, k: (normal(m, k), normal(k, n)),
    "uniform": lambda m, n, k: (uniform(m, k), uniform(k, n)),
    "graded entries": lambda m, n, k: (normal(m, k) * grades(m, k), normal(k, n) * grades(k, n)),
    "graded lines": lambda m, n, k: (normal(m, k) * grades(m, 1), normal(k, n) * grades(1, n)),
    "graded along k": graded_along_k,
    "timestamps": with_timestamps,
    "sparse": lambda m, n, k: [normal(*s) * (uniform(*s) < 0.02) for s in ((m, k), (k, n))],
    "sparse, graded": lambda m, n, k: [grades(*s) * (uniform(*s) < 0.03) for s in ((m, k), (k, n))],
    "peaked softmax": lambda m, n, k: ((normal(m, k) * 20).softmax(-1), normal(k, n)),
    "softmax, positive": lambda m, n, k: ((normal(m, k) * 6).softmax(-1), uniform(k, n)),
}
SIZES = [
    (1024, 1024, 1024),
    (2048, 2048, 256),
    (1500, 1100, 4099),
    (4096, 4096, 4096),
    (256, 256, 16384),
    (640, 640, 640),
    (999, 217, 363),
    (152, 1176, 441),
    (700, 900, 200),
    (2048, 2048, 64),
    (16, 4096, 4096),
    (4096, 1, 4096),
    (1, 4096, 4096),
    (100, 100, 100),
]


@pytest.mark.gpu
@pytest.mark.parametrize("kind", INPUTS)
def test_accuracy_is_float32s(kind):
    assert not torch.backends.cuda.matmul.allow_tf32
    torch.manual_seed(0)
    failures = []
    for size in SIZES:
        a, b = INPUTS[kind](*size)
        exact, scale = a.double() @ b.double(), a.double().abs() @ b.double().abs()
        errors = [
            ((c - exact).abs() / scale.clamp_min(1e-300)).max().item() / U
            for c in (a @ b, *(matmul(a, b, method) for method in METHODS))
        ]
        if not all(error <= max(16, errors[0]) for error in errors[1:]):
            failures.append((size, errors))
    assert not failures


@pytest.mark.gpu
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "size", [(1024, 1024, 1024), (300, 300, 16384), (70, 90, 33), (1, 64, 999)]
)
def test_infinities_and_nan_spread_as_in_float32(method, size):
    m, n, k = size
    torch.manual_seed(0)
    a, b = normal(m, k), normal(k, n)
    a[-1, 7], b[5, 0], b[9, 1], b[7, 2], b[-1, -1] = np.inf, np.nan, -np.inf, 0, np.inf
    a[: m // 2, 3], b[3, 8:12] = 1e30, -1e30  # These overflow.
    found, expected = matmul(a, b, method), (a.double() @ b.double()).float()
    for kind in torch.isnan, torch.isposinf, torch.isneginf:
        assert kind(expected).any()
        assert torch.equal(kind(found), kind(expected))
    scale = (a.double().abs() @ b.double().abs())[expected.isfinite()]
    assert ((found - expected)[expected.isfinite()].abs() <= 32 * U * scale).all()


@pytest.mark.gpu
@pytest.mark.parametrize("scales", [(-140, 120), (120, -140), (-70, -70), (55, 55), (-149, 0)])
def test_the_ends_of_the_range(scales):
    a, b = (torch.from_numpy(whole_numbers(1024, 1024, seed=i)).cuda().double() for i in (0, 1))
    a, b = a * 2.0 ** scales[0], b * 2.0 ** scales[1]
    assert torch.equal(matmul(a.float(), b.float()), (a @ b).float())


@pytest.mark.gpu
def test_a_few_doubtful_elements_are_repaired():
    a, b = normal(1024, 1024), torch.eye(1024, device="cuda")
    spots = torch.randint(0, 1024, (2, 200), device="cuda")
    a[spots[0], spots[1]] *= 1e-20
    found = matmul(a, b)
    assert torch.equal(found[spots[0], spots[1]], a[spots[0], spots[1]])
    assert ((found - a).abs() <= 4 * U * a.abs()).all()
    assert torch.equal(matmul(a, b, "fp32"), a)


@pytest.mark.gpu
def test_random_shapes_and_layouts(rng):
    for _ in range(300):
        m, n, k = (int(2 ** rng.uniform(0, 11.3)) for _ in range(3))
        batch = int(rng.choice([1, 1, 3, 1 + 2**22 // (m * n + m * k + n * k)]))
        a, b = (
            LAYOUTS[rng.integers(4)](torch.randint(-8, 9, shape, device="cuda").float())
            for shape in ((batch, m, k), (batch, k, n))
        )
        out = torch.full((batch, m, n), np.nan, device="cuda")
        expected = (a.double() @ b.double()).float()
        assert torch.equal(matmul(a, b, out=out), expected), (batch, m, n, k)


def kernels_of(function):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        function()
        torch.cuda.synchronize()
    return [e.name for e in profile.events() if e.device_type.name == "CUDA"]


@pytest.mark.gpu
def test_views_are_not_copied_and_results_repeat():
    a = normal(2049, 2049)[1:, 1:]
    first = matmul(a.T, a), matmul(a.T, a, "fp32")
    names = [name.split("(")[0] for name in kernels_of(lambda: matmul(a.T, a))]
    if forced_matmul("cuda")[0].can_run(0, False, 0, 0):
        assert names == ["detail::split", "detail::tensor", "detail::repair"]
    assert all("detail::tiled" in name for name in kernels_of(lambda: matmul(a, a.T, "fp32")))
    for _ in range(20):
        assert torch.equal(matmul(a.T, a), first[0])
        assert torch.equal(matmul(a.T, a, "fp32"), first[1])


@pytest.mark.gpu
@pytest.mark.parametrize("arch", ["compute_90", "sm_90a"])
def test_the_tensor_kernel_runs_only_where_it_was_compiled(arch):
    if kb.devices()[0].capability != (9, 0):
        pytest.skip("only Hopper runs both")
    option = f"-gencode=arch={arch.replace('sm', 'compute')},code={arch}"
    m = kb.load(
        source_path("matmul_ways.cu"), include_dirs=[KERNELS], options=[option], device="cuda"
    )
    a = torch.from_numpy(whole_numbers(2048, 2048)).cuda()
    c, work = torch.empty_like(a), torch.empty(128 << 20, dtype=torch.uint8, device="cuda")
    sizes = 1, 2048, 2048, 2048, 0, 2048, 1, 0, 2048, 1
    names = kernels_of(lambda: m.matmul(c, a, a, *sizes, work, len(work), True))
    assert torch.equal(c, a @ a)
    has_body = arch == "sm_90a"
    assert m.can_run(0, False, 0, 0) == has_body
    assert any("detail::tensor" in name for name in names) == has_body


@pytest.mark.gpu
def test_streams_and_graphs():
    a = torch.from_numpy(whole_numbers(1024, 1024)).cuda()
    expected = a @ a
    with torch_capture() as graph:
        c = matmul(a, a)
    a *= 2
    graph.replay()
    assert torch.equal(c, 4 * expected)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(SLOW)
        assert torch.equal(matmul(a / 2, a), 2 * expected)


@pytest.mark.gpu
@pytest.mark.alone
@pytest.mark.parametrize(
    "size", [(47000, 47000, 256), (2**31 + 5, 1, 1), (1, 1, 2**31 + 5), (2**23 + 1, 128, 256)]
)
def test_past_32_bits(size):
    m, n, k = size
    a, b = (torch.empty(s, device="cuda").random_(-1, 2) for s in ((m, k), (k, n)))
    c = matmul(a, b)
    for rows in slice(0, 100), slice(-100, None):
        pieces = zip(a[rows].split(2**27, 1), b.split(2**27), strict=True)
        assert torch.equal(c[rows], sum(x.double() @ y.double() for x, y in pieces).float())
    del a, b, c, pieces
    torch.cuda.empty_cache()
