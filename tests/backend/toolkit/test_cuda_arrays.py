"""Every kind of CUDA array, with its textures and surfaces, compared with NumPy."""

import numpy as np
import pytest

import kernbind as kb
from support.loading import load_once, module_fixture
from support.textures import MARGIN, texel_weights

PADDINGS = "wrap", "edge", "symmetric", "constant"  # By cudaTextureAddressMode.
CLAMPED = 1, 1, 1
ZERO, CLAMP, TRAP = range(3)  # cudaSurfaceBoundaryMode
SIZES = {
    "LINE": (8, 0, 0),
    "PLANE": (8, 4, 0),
    "VOLUME": (8, 4, 2),
    "LINES": (8, 0, 3),
    "PLANES": (8, 4, 3),
    "CUBE": (4, 4, 6),
    "CUBES": (4, 4, 12),
}
FORMS = {name: value for value, name in enumerate(SIZES)}

m = module_fixture("cuda_arrays.cu")


def array_of(form, size=None):
    """Texels that all differ, indexed by [z, y, x], and the source's Shape."""
    width, height, depth = size or SIZES[form]
    lengths = depth or 1, height or 1, width
    texels = np.random.default_rng(1).permutation(np.prod(lengths)).reshape(lengths) + 1
    shape = {"form": FORMS[form], "width": width, "height": height, "depth": depth}
    return texels.astype("f4"), shape


def axis_weights(x, length, linear, mode):
    """Returns each texel's weight at each coordinate, with the margins folded in by `mode`."""
    margins = (MARGIN, MARGIN), (0, 0)
    return texel_weights(x, length, linear) @ np.pad(np.eye(length), margins, PADDINGS[mode])


def sample(m, texels, shape, at, linear=False, modes=CLAMPED, read_as=None):
    out, form = np.zeros(len(at), "f4"), FORMS.get(read_as, shape["form"])
    m.sample(out, texels, shape, form, linear, modes, np.asarray(at, "f4"), len(at))
    return out


@pytest.mark.parametrize("linear", [False, True])
@pytest.mark.parametrize("modes", [(0, 1, 2), (1, 2, 3), (2, 3, 0), (3, 0, 1)])
@pytest.mark.parametrize("form", ["VOLUME", "LINES", "PLANES"])
def test_volumes_and_layers(m, rng, form, modes, linear):
    texels, shape = array_of(form)
    lengths = texels.shape[::-1]
    # At odd quarters, even a product of three weights fits a GPU's eight bits.
    at, layers = rng.integers(-12, 24, (300, 3)) / 2 + 0.25, rng.integers(0, 3, 300)
    at[::2] %= lengths
    x, y, z = (axis_weights(at[:, i], lengths[i], linear, modes[i]) for i in range(3))
    if form != "VOLUME":
        z = np.eye(3)[layers]
    if form == "LINES":
        y, modes = np.ones((300, 1)), (modes[0], 1, 1)
    found = sample(m, texels, shape, np.column_stack([at / lengths, layers]), linear, modes)
    np.testing.assert_allclose(found, np.einsum("nz,ny,nx,zyx->n", z, y, x, texels), atol=1e-4)


@pytest.mark.parametrize("form", ["CUBE", "CUBES"])
def test_cubemaps(m, form):
    texels, shape = array_of(form)
    t, s = (np.mgrid[:4, :4].reshape(2, -1) + 0.5) / 2 - 1
    one = np.ones(16)
    faces = (one, -t, -s), (-one, -t, s), (s, one, t), (s, -one, -t), (s, -t, one), (-s, -t, -one)
    at = [
        np.column_stack([*face, layer * one]) * [3, 3, 3, 1]
        for layer in range(len(texels) // 6)
        for face in faces
    ]
    assert np.array_equal(sample(m, texels, shape, np.vstack(at)), texels.ravel())
    centre = sample(m, texels, shape, [(0, -1, 0, 0)], linear=True)
    np.testing.assert_allclose(centre, texels[3, 1:3, 1:3].mean(), atol=1e-4)


def test_a_height_of_one_reads_as_a_line(m):
    texels, shape = array_of("PLANE", (8, 1, 0))
    found = sample(m, texels, shape, [(0.25, 0, 0, 0)], True, read_as="LINE")
    assert found == texels[0, 0, 1:3].mean()


def test_gathering(m):
    texels, shape = array_of("PLANE")
    out = np.zeros((1, 4), "f4")
    m.gather(out, texels, shape, 3.2, 1.9)
    assert np.array_equal(out[0], texels[0, [2, 2, 1, 1], [2, 3, 3, 2]])


def touch(m, values, texels, shape, writes, edge, at):
    """Reads or writes the surface at `at`, whose x is in texels here and in bytes in CUDA."""
    m.touch(values, texels, shape, writes, edge, (np.array(at) * [4, 1, 1]).astype("i4"), len(at))


@pytest.mark.parametrize("form", SIZES)
def test_surfaces(m, rng, form):
    texels, shape = array_of(form)
    chosen = rng.permutation(texels.size)[: texels.size // 2]
    at = np.column_stack(np.unravel_index(chosen, texels.shape)[::-1])
    values, expected = np.zeros(len(at), "f4"), texels.copy()
    touch(m, values, texels, shape, False, TRAP, at)
    assert np.array_equal(values, expected.flat[chosen])
    touch(m, -values, texels, shape, True, TRAP, at)
    expected.flat[chosen] *= -1
    assert np.array_equal(texels, expected)


def test_a_surfaces_edges(m):
    texels, shape = array_of("PLANE")
    before, values = texels.copy(), np.ones(4, "f4")
    outside = (-1, 1, 0), (8, 2, 0), (3, -5, 0), (5, 4, 0)
    touch(m, values, texels, shape, True, ZERO, outside)
    assert np.array_equal(texels, before)
    touch(m, values, texels, shape, False, ZERO, outside)
    assert values.tolist() == [0] * 4
    touch(m, values, texels, shape, False, CLAMP, outside)
    assert np.array_equal(values, texels[0, [1, 2, 0, 3], [0, 7, 3, 5]])


def test_copying_a_box(m):
    texels, shape = array_of("VOLUME", (7, 5, 4))
    out, expected = np.ones_like(texels), np.zeros_like(texels)
    m.move_box(out, texels, shape, (1, 2, 1), (4, 0, 2), (3, 2, 2))
    expected[2:4, 0:2, 4:7] = texels[1:3, 2:4, 1:4]
    assert np.array_equal(out, expected)
    for start in (5, 0, 0), (0, 4, 0), (0, 0, 3):
        with pytest.raises(kb.DeviceError, match="(?i)invalid ?(argument|value)"):
            m.move_box(out, texels, shape, start, (0, 0, 0), (3, 2, 2))


@pytest.mark.parametrize("size", [(4, 2, 6), (4, 4, 5)])
def test_a_cubemap_has_six_square_faces(m, size):
    with pytest.raises(kb.DeviceError, match="(?i)invalid ?(argument|value)"):
        sample(m, *array_of("CUBE", size), [(1, 0, 0, 0)])


def test_the_cpu_names_a_bad_access():
    m, value = load_once("cuda_arrays.cu", "cpu"), np.zeros(1, "f4")
    with pytest.raises(kb.DeviceError, match="layered texture of two axes with tex3D"):
        sample(m, *array_of("PLANES"), [(0, 0, 0, 0)], read_as="VOLUME")
    with pytest.raises(kb.DeviceError, match="the layer -1"):
        sample(m, *array_of("PLANES"), [(0, 0, 0, -1)])
    with pytest.raises(kb.DeviceError, match=r"at \(32, 1, 0\), outside its 32 bytes by 4 by 1"):
        touch(m, value, *array_of("PLANE"), True, TRAP, [(8, 1, 0)])
    with pytest.raises(kb.DeviceError, match="x = 2, which is misaligned"):
        touch(m, value, *array_of("PLANE"), False, ZERO, [(0.5, 0, 0)])
