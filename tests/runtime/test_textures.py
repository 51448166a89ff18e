"""kb.Texture, compared with the same sampling done in NumPy."""

import numpy as np
import pytest

import kernbind as kb
from support.loading import load_once
from support.textures import MARGIN, texel_weights

PADDING = {"clamp": "edge", "border": "constant", "wrap": "wrap", "mirror": "symmetric"}
IMAGE = np.random.default_rng(0).random((4, 8), np.float32)


@pytest.fixture
def m(load, by_default):
    return load("textures.cu")


def read(m, texture, at, dtype=np.float32, texel=None):
    at = np.asarray(at, np.float32)
    kernel = m.along if at.ndim == 1 else m.across
    out = np.zeros((len(at), *([4] if texel else [])), dtype)
    kernel = kernel.specialize(T=texel) if texel else kernel
    kernel[len(at) // 256 + 1, 256](out, texture, at, len(at))
    return out


@pytest.mark.parametrize("filter", ["point", "linear"])
@pytest.mark.parametrize("address", PADDING)
class TestSampling:
    x, y = np.random.default_rng(1).integers(-20 * 16, 20 * 16, (2, 500)) / 16 + 1 / 32

    def test_one_axis(self, m, filter, address):
        scale = 8 if address in ("wrap", "mirror") else 1
        found = read(m, kb.Texture(IMAGE[0], filter=filter, address=address), self.x / scale)
        padded = np.pad(IMAGE[0], MARGIN, PADDING[address])
        expected = texel_weights(self.x, 8, filter == "linear") @ padded
        np.testing.assert_allclose(found, expected, atol=1e-6)

    def test_two_axes(self, m, filter, address):
        texture = kb.Texture(IMAGE, filter, (address, "clamp"), normalized=True)
        found = read(m, texture, np.stack([self.x / 8, self.y / 4], 1))
        widened = np.pad(IMAGE, ((0, 0), (MARGIN, MARGIN)), PADDING[address])
        padded = np.pad(widened, ((MARGIN, MARGIN), (0, 0)), "edge")
        across = texel_weights(self.x, 8, filter == "linear")
        down = texel_weights(self.y, 4, filter == "linear")
        expected = np.einsum("ny,yx,nx->n", down, padded, across)
        # A GPU rounds each corner's weight to eight bits.
        np.testing.assert_allclose(found, expected, atol=2**-8)


def test_weights_have_eight_bits(m):
    found = read(m, kb.Texture([0.0, 256.0]), 0.5 + np.array([10.3, 10.7, 200.1]) / 256)
    assert found.tolist() == [10, 11, 200]


@pytest.mark.parametrize("dtype", ["uint8", "int8", "uint16", "int16", "uint32", "int32"])
def test_integers(m, dtype):
    limits = np.iinfo(dtype)
    texels = np.array([limits.min, 5, limits.max], dtype)
    assert np.array_equal(read(m, kb.Texture(texels), [0.5, 1.5, 2.5], dtype), texels)
    if limits.bits < 32:
        found = read(m, kb.Texture(texels, filter="linear"), [0.5, 2.0, 2.5])
        expected = [-(limits.min < 0), (5 / limits.max + 1) / 2, 1]
        np.testing.assert_allclose(found, expected, atol=2e-4 if limits.bits == 16 else 4e-3)


def test_halves_and_channels(m):
    halves = kb.Texture(np.array([-1, 2.5], np.float16))
    assert read(m, halves, [0, 1, 2]).tolist() == [-1, 0.75, 2.5]
    pixels = np.arange(24, dtype=np.uint8).reshape(2, 3, 4)
    found = read(m, kb.Texture(pixels), [(2.5, 1.5)], np.uint8, "uchar4")
    assert found.tolist() == [[20, 21, 22, 23]]
    line = kb.Texture(pixels[0].astype(np.float32), channels=True)
    assert read(m, line, [1], texel="float4").tolist() == [[2, 3, 4, 5]]


def test_it_is_a_copy_of_any_layout(m):
    for source in kb.asarray(IMAGE, pitched=True), kb.asarray(IMAGE[::-1])[::-1]:
        texture = kb.Texture(source)
        source[...] = 0
        assert read(m, texture, [(6.5, 2.5)]) == IMAGE[2, 6]


@pytest.mark.parametrize("length", [5, 1 << 20])
def test_fetching_by_index(m, length):
    texture, out = kb.Texture(np.arange(1, length + 1, dtype="f4")), [9.0] * 4
    m.fetch[1, 32](out, texture, [0, length - 1, length, -1], 4)
    assert out == [1, length, 0, 0]


def test_code_that_reads_both_ways(m, device):
    out, texels = kb.ref(0), [10.0, 20.0]
    m.both[1, 1](out, kb.Texture(texels, fetched=True), kb.Texture(texels, fetched=False))
    assert out.value == 35
    if device == "cuda":
        with pytest.raises(ValueError, match="'fetched' .* has both tex1D and tex1Dfetch"):
            m.both[1, 1](out, kb.Texture(texels), kb.Texture(texels))


def test_in_an_op_and_a_graph(m):
    op, x = m["along<float>"].op("x[*n] -> out[*n]"), kb.asarray([1.0], "float32")
    texture = kb.Texture([2.0, 4.0])
    assert op([1.0], texture).tolist() == [3]
    with kb.Graph() as g:
        y = op(x, texture)
    texture.close()
    kb.release_memory()
    kb.Texture([0.0, 0.0])
    g.launch()
    assert y.tolist() == [3]


def test_work_under_way_keeps_it(m, slow):
    out = kb.zeros(1)
    with kb.Stream():
        m.late[1, 1](out, {"texture": kb.Texture([3.0]), "gain": 2}, slow)
    with kb.Stream():
        others = [kb.Texture([0.0]) for _ in range(3)]
    assert (out.item(), len(others)) == (6, 3)


def test_a_launcher_that_makes_its_own(m):
    out = [0.0, 0.0]
    m.resample(out, np.array([[0, 1], [2, 3]], "f4"), 2, 2, [(1, 1), (9, 0)], 2)
    assert out == [1.5, 1]


@pytest.mark.parametrize(
    ("array", "options", "message"),
    [
        (np.zeros(2), {}, "got float64"),
        (np.zeros((2, 2, 3), "f4"), {}, "1, 2 or 4 channels"),
        (np.zeros((), "f4"), {}, "one or two axes"),
        (np.zeros(0, "f4"), {}, "not empty"),
        (np.zeros(2, "i4"), {"filter": "linear"}, "which needs 8 or 16 bits"),
        (IMAGE, {"address": "wrap", "normalized": False}, "need normalized coordinates"),
        (IMAGE, {"filter": "cubic"}, "filter must be"),
        (IMAGE, {"address": "repeat"}, "address must be"),
    ],
)
def test_mistakes(by_default, array, options, message):
    with pytest.raises(kb.Error, match=message):
        kb.Texture(array, **options)


def test_closed_or_misplaced(m):
    texture = kb.Texture([1.0])
    with pytest.raises(TypeError, match="argument 'n' .* needs a number, got a texture"):
        m.fetch[1, 1]([0.0], texture, [0], texture)
    texture.close()
    with pytest.raises(ValueError, match="argument 'texture' .* is a texture that has been closed"):
        read(m, texture, [0])


@pytest.mark.gpu
def test_of_another_device(m, device):
    with pytest.raises(ValueError, match="the texture is on .* but the call is on"):
        read(m, kb.Texture([1.0], device="cuda" if device == "cpu" else "cpu"), [0])


@pytest.mark.gpu
def test_a_gpus_limits():
    with pytest.raises(ValueError, match="over this GPU's limit"):
        kb.Texture(np.zeros((1 << 17, 1), "f4"), device="cuda")
    with pytest.raises(ValueError, match="only tex1Dfetch can read it"):
        read(load_once("textures.cu", "cuda"), kb.Texture(kb.zeros(1 << 20, device="cuda")), [0])


def test_the_cpu_refuses_an_integer_that_is_no_texture():
    with pytest.raises(kb.DeviceError, match="never was one"):
        read(load_once("textures.cu", "cpu"), 12345, [0])
