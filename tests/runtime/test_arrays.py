"""Devices, and kb.Array: making, viewing, copying, exporting and pooling."""

import copy
import ctypes
import gc
import importlib

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import kernbind as kb
from support.calls import pickled_copy
from support.loading import load_once, module_fixture, source_path
from support.ops import MAP

pytestmark = pytest.mark.usefixtures("by_default")

m = module_fixture("streams.cu")


def address(array):
    return array._address


def capsule_word(capsule, offset):
    """Reads the 64-bit word at `offset` in the capsule's DLManagedTensorVersioned."""
    kind = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    start = kind(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")
    return ctypes.c_uint64.from_address(start + offset).value


class TestDevices:
    def test_the_cpu_is_last(self, device):
        *gpus, cpu = kb.devices()
        assert [gpu.id for gpu in gpus] == [f"cuda:{i}" for i in range(len(gpus))]
        assert (cpu.id, cpu.name, cpu.capability) == ("cpu", "cpu", (8, 0))
        chosen = cpu if device == "cpu" else gpus[0]
        assert 0 < chosen.free_memory() <= chosen.memory
        assert chosen.limits["block"] == (1024, 1024, 64)
        assert kb.empty(1, device=chosen).device == kb.empty(1).device == chosen.id

    @pytest.mark.gpu
    def test_a_gpu_is_as_pytorch_sees_it(self, torch):
        ours, theirs = kb.devices()[0], torch.cuda.get_device_properties(0)
        assert ours[1:4] == (theirs.name, (theirs.major, theirs.minor), theirs.total_memory)
        assert ours.limits["processors"] == theirs.multi_processor_count
        assert ours.limits["shared_bytes"] == theirs.shared_memory_per_block_optin

    @pytest.mark.parametrize(
        "make", [lambda device: kb.empty(1, device=device), kb.Stream, kb.synchronize]
    )
    def test_a_device_that_is_not_there(self, make):
        for name in "cuda:63", "cuda:9999":
            with pytest.raises(kb.DeviceError, match=f"{name} cannot be used"):
                make(name)
        with pytest.raises(ValueError, match="device is 'gpu'; it must be"):
            make("gpu")


class TestMaking:
    @pytest.mark.parametrize(
        "dtype", ["bool", "uint8", "int64", "float16", "float32", "complex128"]
    )
    @pytest.mark.parametrize("shape", [(), (0,), (5,), (3, 0, 2), (2, 3, 4)])
    def test_round_trip(self, dtype, shape):
        x = np.arange(np.prod(shape)).reshape(shape).astype(dtype)
        d = kb.asarray(x)
        for name in "shape", "dtype", "ndim", "size", "nbytes":
            assert getattr(d, name) == getattr(x, name), name
        np.testing.assert_array_equal(d.numpy(), x, strict=True)
        np.testing.assert_array_equal(kb.zeros(shape, dtype), np.zeros_like(x))

    def test_each_side_has_its_own_copy(self):
        x = np.zeros(3, np.float32)
        d = kb.asarray(x)
        x[0] = d.numpy()[1] = 1
        assert d.tolist() == [0, 0, 0]
        assert kb.asarray(d) is d
        assert address(kb.Array(d)) != address(d)

    def test_large_and_strided(self):
        x = np.arange(3 << 21, dtype=np.int32).reshape(-1, 1024)
        for view in x, x.T, x[::-2, 3:]:
            out = np.empty(view.shape[::-1], np.int32).T
            assert kb.asarray(view).numpy(out=out) is out
            assert np.array_equal(out, view)

    def test_from_each_framework(self, xp):
        x = xp.array([[1, 2, 3], [4, 5, 6]])
        for device in "cpu", None:
            assert kb.asarray(x[:, ::2], device=device).tolist() == [[1, 3], [4, 6]]
        widened = kb.asarray(kb.asarray(x[0], "int8"), "float64")
        assert widened.numpy().tobytes() == np.array([1.0, 2, 3]).tobytes()

    def test_dtypes_by_any_name(self, torch):
        assert kb.empty(1).dtype == kb.empty(1, torch.float32).dtype == np.float32
        assert kb.asarray([1, 2], "float16").dtype == kb.empty([1], np.float16).dtype == np.float16
        halves = kb.asarray(torch.tensor([1.5], dtype=torch.bfloat16))
        assert torch.from_dlpack(halves).tolist() == [1.5]

    def test_it_compares_by_value(self):
        d = kb.asarray([1, 0], "float32")
        assert (d[0] == 1, d[1] != 0, 0 in d, 2 in d, int(d[0]), float(d[1])) == (1, 0, 1, 0, 1, 0)
        assert (d == kb.asarray([1, 2], "float32")).tolist() == [True, False]

    def test_memory_that_is_only_promised_counts(self):
        cpu, held = kb.devices()[-1], []

        def take_it_all():
            for _ in range(9):
                held.append(kb.empty(cpu.memory // 8, "uint8", cpu))

        with pytest.raises(MemoryError, match="out of memory on cpu"):
            take_it_all()

    def test_structs(self, m):
        particles = kb.zeros(3, m.Particle.dtype)
        m.hit[1, 32](particles, 3)
        assert particles.numpy()["hits"].tolist() == [1, 2, 3]
        hit_again = m.hit.op("particles[n] -> particles[n]")(particles)
        assert hit_again.numpy()["hits"].tolist() == [2, 4, 6]
        particles[:2] = [m.Particle(1, 2, 3), {"x": 4, "hits": 5, "mass": 6}]
        particles[2] = 7, 8, 9
        assert particles.tolist() == [(1, 2, 3), (4, 5, 6), (7, 8, 9)]
        with pytest.raises(TypeError, match=r"a struct needs a tuple.* \(x, hits, mass\)"):
            kb.asarray([[1, 2, 3]], m.Particle)
        for record in (256, (1, 2)), (-1, (1, 2)), (0, (1, 128)):
            with pytest.raises(TypeError, match="a struct needs a tuple"):
                kb.asarray([record], np.dtype([("count", "u1"), ("steps", "i1", 2)]))
        with pytest.raises(TypeError, match="cannot copy records {a@0"):
            particles[...] = np.zeros(3, [("a", "f8"), ("b", "f8")])

    @pytest.mark.parametrize(
        ("make", "error", "message"),
        [
            (lambda: kb.empty(-1), ValueError, "a length cannot be negative, got -1"),
            (lambda: kb.empty(2.0), TypeError, "a shape is an integer or a tuple"),
            (lambda: kb.empty([1] * 99), ValueError, "at most 32 axes, got 99"),
            (lambda: kb.empty(1, "floaty"), TypeError, "dtype needs a dtype"),
            (lambda: kb.empty(1, object), TypeError, "no C type matches"),
            (lambda: kb.empty(1, ">f4"), TypeError, "wrong byte order"),
            (lambda: kb.empty(1, pined=True), TypeError, "the arguments are"),
            (lambda: kb.empty(4, pitched=True), ValueError, "two axes or more"),
            (lambda: kb.asarray("text"), TypeError, "made from numbers, got a str"),
            (lambda: kb.asarray([[1], [2, 3]]), ValueError, "rows of one length"),
            (lambda: kb.asarray([300], "uint8"), OverflowError, "beyond the range of uint8"),
            (
                lambda: kb.zeros(1).__setitem__(..., np.zeros(1)),
                TypeError,
                "cannot copy float64 into an array of float32",
            ),
            (
                lambda: kb.zeros(2).numpy(out=np.zeros(3, "f4")),
                ValueError,
                r"shape \(2,\) into \(3,\)",
            ),
            (
                lambda: kb.zeros(2).numpy(out=np.broadcast_to(np.float32(0), 2)),
                ValueError,
                "read-only",
            ),
            (lambda: kb.zeros(2)[2], IndexError, "out of bounds"),
            (lambda: kb.zeros(2)[[0]], TypeError, "takes integers and slices"),
            (lambda: kb.zeros(2).reshape(3), ValueError, "cannot reshape"),
        ],
    )
    def test_mistakes(self, make, error, message):
        with pytest.raises(error, match=message) as caught:
            make()
        assert isinstance(caught.value, kb.Error)

    @pytest.mark.parametrize("pinned", [False, True])
    @pytest.mark.parametrize("shape", [1 << 42, (1 << 40, 1 << 40), 1 << 70])
    def test_more_memory_than_there_is(self, m, shape, pinned):
        kept = kb.asarray(np.ones(2, np.float32))
        with pytest.raises(kb.DeviceError, match="out of memory") as caught:
            kb.zeros(shape, pinned=pinned)
        assert isinstance(caught.value, MemoryError)
        m.add_to[1, 32](kept, 2, 1)
        assert kept.tolist() == [2, 2]

    def test_pickling_and_copying(self):
        for d in kb.asarray([1, 2]), kb.asarray([1, 2], pinned=True):
            for twin in pickled_copy(d), copy.deepcopy(d), copy.copy(d):
                assert (twin.tolist(), twin.device, twin.pinned) == ([1, 2], d.device, d.pinned)
                assert address(twin) != address(d)


class TestViews:
    @settings(deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
    @given(
        st.data(),
        hnp.array_shapes(max_dims=3, max_side=5),
        st.sampled_from(["", "pinned", "pitched"]),
    )
    def test_as_in_numpy(self, data, shape, kind):
        x = np.arange(np.prod(shape), dtype=np.int16).reshape(shape)
        d = kb.asarray(x, pinned=kind == "pinned", pitched=kind == "pitched" and x.ndim > 1)
        key = data.draw(hnp.basic_indices(shape, allow_newaxis=True))
        np.testing.assert_array_equal(d[key].numpy(), np.asarray(x[key]), strict=True)
        new = np.asarray(-x[key])
        source = data.draw(st.sampled_from([new, kb.asarray(new), kb.asarray(new, pinned=True), 7]))
        d[key], x[key] = source, np.asarray(source)
        np.testing.assert_array_equal(d, x)

    @pytest.mark.parametrize("pinned", [False, True])
    def test_an_overlapping_copy(self, pinned):
        d = kb.asarray(np.arange(1 << 20), pinned=pinned)
        d[1:] = d[:-1]
        assert np.array_equal(d.numpy()[1:], np.arange((1 << 20) - 1))

    def test_a_view_keeps_its_memory(self):
        view = kb.asarray(np.arange(6)).reshape(2, 3)[1]
        kb.zeros(6, np.int64)
        assert [x.item() for x in view] == [3, 4, 5]
        assert kb.asarray(np.arange(6))[::-1].reshape(2, -1).tolist() == [[5, 4, 3], [2, 1, 0]]

    def test_a_view_cannot_leave_its_array(self):
        for offset, steps in (3, (1,)), (0, (-1,)), (0, (1 << 62,)):
            with pytest.raises(ValueError, match="reaches outside"):
                kb.zeros(4)._view(offset, (3,), steps)

    def test_pitched(self, m):
        image = kb.zeros((3, 5), pitched=True)
        assert (image.pitch, image.strides, address(image) % 512) == (512, (512, 4), 0)
        with pytest.raises(ValueError, match=r"kb.strided\(image\)"):
            m.number_rows[3, 32](image, image.pitch, 5)
        m.number_rows[3, 32](kb.strided(image), image.pitch, 5)
        expected = np.arange(5) + 100 * np.arange(3)[:, None]
        assert np.array_equal(image, expected)
        assert np.array_equal(m.twice.op(MAP)(image), 2 * expected)
        assert kb.empty((2, 3), [("xyz", "f4", 3)], pitched=True).pitch == 1536

    def test_a_pinned_array_is_host_memory(self, m):
        host = kb.zeros(3, pinned=True)
        host.numpy()[:] = 1, 2, 3
        m.add_to[1, 32](host, 3, 1)
        view = host.numpy()
        del host
        kb.zeros(3, pinned=True)
        assert view.tolist() == [2, 3, 4]


class TestCalls:
    def test_ops_give_arrays_of_the_same_kind(self, m):
        x, twice = kb.asarray([1, 2], "float32"), m.twice.op(MAP)
        y = twice(x)
        assert (type(y), y.device, y.tolist()) == (kb.Array, x.device, [2, 4])
        assert twice(y[::-1], out=x) is x
        assert x.tolist() == [8, 4]
        with pytest.raises(TypeError, match="'y' is a NumPy array but 'x' is a kernbind one"):
            twice(x, out=np.zeros(2, np.float32))

    def test_built_in_ops(self):
        a = np.arange(12, dtype=np.float32).reshape(2, 2, 3)
        d = kb.asarray(a)
        assert np.array_equal(kb.ops.add(d, 1), a + 1)
        assert np.array_equal(kb.ops.add(d[0, 0], [1, 2, 3]), [1, 3, 5])
        assert np.array_equal(kb.ops.matmul(d, d[0, 0]), a @ a[0, 0])
        assert np.array_equal(kb.ops.matmul(d[0, :, :2], d), a[0, :, :2] @ a)
        np.testing.assert_allclose(kb.ops.rgb_to_gray(d), a @ [0.299, 0.587, 0.114], rtol=1e-6)

    def test_jaxs_items_of_less_than_a_byte_cannot_be_staged(self, load, jax):
        if not hasattr(jax.numpy, "float4_e2m1fn"):
            pytest.skip("this JAX exports no dtype of less than a byte")
        with jax.default_device(jax.devices("cpu")[0]):
            packed = jax.device_put(np.zeros(4, jax.numpy.float4_e2m1fn))
        with pytest.raises(TypeError, match="has items of 4 bits; pass its bytes"):
            load("ops.cu").copy_bytes[1, 2](np.zeros(2, np.uint8), packed, 2)

    def test_a_variable_takes_one(self, m):
        m.offset[...] = kb.asarray(np.float32(3))
        assert m.offset[...] == 3


class TestExport:
    @pytest.fixture(params=["torch", "jax.numpy", "numpy or cupy"])
    def package(self, request, device):
        own = "numpy" if device == "cpu" else "cupy"
        return importlib.import_module(own if request.param == "numpy or cupy" else request.param)

    def test_with_no_copy(self, m, package, slow):
        d = kb.zeros(64)
        with kb.Stream():
            m.add_to[1, 64](d, 64, 1, slow)
        taken = package.from_dlpack(d)
        places = {
            "torch": lambda: taken.data_ptr(),
            "jax.numpy": lambda: taken.unsafe_buffer_pointer(),
            "numpy": lambda: taken.ctypes.data,
            "cupy": lambda: taken.data.ptr,
        }
        assert places[package.__name__]() == address(d)
        del d
        gc.collect()
        kb.zeros(64)
        assert taken.tolist() == [1] * 64

    def test_an_empty_array_has_no_address(self, package):
        for d in kb.empty((0, 3)), kb.zeros((2, 3))[:0]:
            assert capsule_word(d.__dlpack__(max_version=(1, 0)), 32) == 0
            assert tuple(package.from_dlpack(d).shape) == (0, 3)

    def test_a_copy_says_that_it_is_one(self):
        d = kb.zeros(2)
        capsules = [d.__dlpack__(max_version=(1, 0), copy=copy) for copy in (None, False, True)]
        assert [capsule_word(capsule, 24) for capsule in capsules] == [0, 0, 2]
        assert [capsule_word(capsule, 32) == address(d) for capsule in capsules] == [1, 1, 0]

    def test_views_and_copies(self, torch):
        d = kb.asarray(np.arange(6).reshape(2, 3))
        torch.from_dlpack(d[:, 1]).zero_()
        assert d.tolist() == [[0, 0, 2], [3, 0, 5]]
        with pytest.raises(BufferError, match="a reversed view"):
            torch.from_dlpack(d[1, ::-1])
        if np.lib.NumpyVersion(np.__version__) >= "2.1.0":  # It added `device`.
            assert np.from_dlpack(d, device="cpu").tolist() == d.tolist()
        assert torch.from_dlpack(kb.asarray(d, pinned=True)).device.type == "cpu"
        assert torch.utils.dlpack.from_dlpack(d.__dlpack__()).tolist() == d.tolist()

    @pytest.mark.gpu
    def test_a_consumers_stream(self, device, slow, cupy, torch):
        m, side = load_once("streams.cu", "cuda"), torch.cuda.Stream()
        d = kb.zeros(64, device="cuda")
        assert cupy.asarray(d).data.ptr == address(d)
        assert torch.as_tensor(d, device="cuda").data_ptr() == address(d)
        with kb.Stream("cuda"):
            m.add_to[1, 64](d, 64, 1, slow)
        with torch.cuda.stream(side):
            y = torch.empty(64, device="cuda")
            m.twice[1, 64](y, torch.from_dlpack(d), 64, slow)
        del d
        again = [kb.zeros(64, device="cuda") for _ in range(80)]
        side.synchronize()
        assert y.tolist() == [2] * 64
        assert not any(x.numpy().any() for x in again)


class TestPool:
    def test_memory_is_used_again(self):
        kb.release_memory()
        first = address(kb.empty(100_000))
        assert {address(kb.empty(n)) for n in range(99_000, 100_000, 100)} == {first}

    @pytest.mark.parametrize("where", ["outside", "on the first", "on the second"])
    def test_only_after_the_work_that_used_it(self, m, slow, where):
        kb.release_memory()
        first, second, y = kb.Stream(), kb.Stream(), kb.zeros(64)
        x = kb.asarray(np.ones(64, np.float32))
        with first:
            m.twice[1, 64](y, x, 64, slow)
        del x
        with {"on the first": first, "on the second": second}.get(where, kb.current_stream()):
            again = kb.empty(64)
        with second:
            m.add_to[1, 64](again, 64, 100)
        assert y.tolist() == [2] * 64

    def test_pinned_memory_is_kept_apart(self):
        assert address(kb.empty(77)) != address(kb.empty(77, pinned=True))

    def test_pinned_memory_only_after_its_copies(self, m, slow):
        d = kb.zeros(64)
        ones = kb.asarray(np.ones(64, np.float32), pinned=True)
        with kb.Stream():
            m.add_to[1, 64](d, 64, 0, slow)
            d[...] = ones
        del ones
        kb.zeros(64, pinned=True)
        assert d.tolist() == [1] * 64

    def test_with_more_streams_than_it_tells_apart(self, run_python, slow):
        script = """
            import sys, kernbind as kb
            m, streams = kb.load(sys.argv[1]), [kb.Stream() for _ in range(70)]
            x, y = kb.asarray([1.0], "float32"), kb.zeros(1)
            with streams[-1]:
                m.twice[1, 1](y, x, 1, int(sys.argv[2]))
            del x
            with streams[-2]:
                kb.zeros(1)
            print(y.item())
        """
        assert run_python(script, source_path("streams.cu"), slow) == "2.0\n"

    def test_exported_arrays_do_not_pile_up(self, run_python):
        script = """
            import kernbind as kb
            places = set()
            for _ in range(2000):
                d = kb.empty(1000)
                d.__dlpack__()
                places.add(d._address)
            print(len(places))
        """
        assert int(run_python(script)) <= 70

    @pytest.mark.gpu
    @pytest.mark.alone
    def test_a_full_gpu(self):
        gpu = kb.devices()[0]
        kb.release_memory()
        free = gpu.free_memory()
        kb.empty(free // 2, "uint8", gpu)
        assert gpu.free_memory() < free * 0.6
        large = kb.empty(free * 97 // 100, "uint8", gpu)  # The pool gives way, and does not round.
        message = r"out of memory on cuda:0: the array needs \d+ MiB, and"
        with pytest.raises(MemoryError, match=message):
            kb.empty(free // 2, "uint8", gpu)
        del large
        kb.release_memory()
        assert gpu.free_memory() > free * 0.99
