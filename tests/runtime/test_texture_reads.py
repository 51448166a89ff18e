"""A texture is refused if, and only if, its type or rank differs from what the kernel reads."""

import numpy as np
import pytest

import kernbind as kb
from support.paths import STORED
from support.textures import FLOATS, INTEGERS, check_reads


@pytest.fixture
def m(load, by_default):
    return load("texture_launchers.cu")


def test_kernels(load, m):
    check_reads(load("texture_reads.cu"))
    check_reads(m)


def test_launchers(m):
    """The module has both tex1D and tex1Dfetch, so each 1-D texture must set `fetched`."""
    out, image = kb.zeros(1), kb.Texture(np.full((2, 2), 2, "f4"))
    line, counts = (kb.Texture(x, fetched=False) for x in ([2.0], np.full(2, 5, "i4")))
    for launcher, arguments, expected in (
        (m.launch, (counts, image), 7),
        (m.launch_as, (counts, True), 5),
        (m.launch_as, (line, False), 2),
    ):
        launcher(out, *arguments)
        assert out.item() == expected
    for launcher, arguments, message in (
        (m.launch, (image, counts), "read a texture of"),
        (m.launch_as, (line, True), INTEGERS),
        (m.launch_as, (counts, False), FLOATS),
    ):
        with pytest.raises(kb.DeviceError, match=message):
            launcher(out, *arguments)


def test_an_op(m):
    op = m.line.op("-> out[1]", threads="1")
    assert op(kb.Texture([2.0])).tolist() == [2]
    with pytest.raises(kb.DeviceError, match=FLOATS):
        op(kb.Texture(np.ones(1, "i4")))


def test_a_stored_bundle(device, by_default):
    """Never regenerate the stored file: it represents the files that users have."""
    check_reads(kb.load(STORED / "texture_reads_2.kb"))
