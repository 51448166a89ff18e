"""A texture of another type or rank than the kernel reads is refused, and no other."""

import numpy as np
import pytest

import kernbind as kb
from support.paths import TESTS

SOURCE = "texture_reads.cu"
STORED = TESTS / "stored/texture_reads_2.kb"
INTEGERS, FLOATS = "read integers from a texture that gives floats", "read floats from a texture"


def cases():
    """A kernel, its arguments after `out`, and its result or its refusal."""
    line, row, image = (kb.Texture(np.full(shape, 2, "f4")) for shape in (2, (1, 2), (2, 2)))
    counts, table = (kb.Texture(np.full(shape, 5, "i4")) for shape in (2, (2, 2)))
    fractions = kb.Texture(np.full(2, 255, "u1"), as_float=True)
    return [
        ("line", [line], 2),
        ("line", [row], 2),
        ("line", [fractions], 1),
        ("line", [counts], FLOATS),
        ("line", [image], "two axes with tex1D"),
        ("level", [line], 2),
        ("fetch", [line], 2),
        ("fetch", [counts], FLOATS),
        ("fetch", [image], "two axes with tex1Dfetch"),
        ("volume", [image], "two axes with tex3D"),
        ("unread", [line, table], 2),
        ("two", [image, counts], 7),
        ("two", [image, line], INTEGERS),
        ("two", [table, counts], FLOATS),
        ("two", [line, counts], "one axis with tex2D"),
        ("two", [row, row], INTEGERS),
        ("paired", [{"gain": 2, "image": image, "counts": counts}], 12),
        ("paired", [{"gain": 2, "image": image, "counts": line}], INTEGERS),
        ("paired", [{"gain": 2, "image": counts, "counts": image}], "read a texture of"),
        ("either", [counts, True], 5),
        ("either", [image, False], 2),
        ("either", [table, False], FLOATS),
        ("chosen", [line, fractions, False], 1),
        ("chosen", [line, counts, False], FLOATS),
        ("indexed", [{"levels": [line, fractions, line], "spare": table}, 1], 1),
        ("indexed", [{"levels": [counts] * 3, "spare": 0}, 1], FLOATS),
        ("listed", [[line, fractions], 1], 1),
        ("listed", [[counts, counts], 1], FLOATS),
    ]


def check(m, runs=True):
    for name, arguments, expected in cases():
        out = kb.zeros(1)
        if isinstance(expected, str):
            with pytest.raises(kb.DeviceError, match=expected):
                m[name][1, 1](out, *arguments)
        else:
            m[name][1, 1](out, *arguments)
            assert not runs or out.item() == expected, name


@pytest.fixture
def m(load, by_default):
    return load("texture_launchers.cu")


def test_kernels(load, m):
    check(load(SOURCE))
    check(m)


def test_launchers(m):
    """The module has both tex1D and tex1Dfetch, so a vector must say which reads it."""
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
    """Never write this file again: it stands for those that users have."""
    check(kb.load(STORED))
