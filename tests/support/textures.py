"""Expected results of texture reads."""

import numpy as np
import pytest

import kernbind as kb

MARGIN = 40  # Texels of padding on each side of an axis.
INTEGERS, FLOATS = "read integers from a texture that gives floats", "read floats from a texture"


def texel_weights(x, length, linear):
    """Returns the weight of each texel of an axis and its margins, at each coordinate in `x`."""
    centres = np.arange(-MARGIN, length + MARGIN) + 0.5
    if linear:
        return np.maximum(0, 1 - abs(x[:, None] - centres))
    return np.floor(x)[:, None] + 0.5 == centres


def read_cases():
    """Returns each case: a kernel, its arguments after `out`, and its result or error message."""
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


def check_reads(m, runs=True):
    """Tries every case on the module of texture_reads.cu. A stand-in GPU passes runs=False."""
    for name, arguments, expected in read_cases():
        out = kb.zeros(1)
        if isinstance(expected, str):
            with pytest.raises(kb.DeviceError, match=expected):
                m[name][1, 1](out, *arguments)
        else:
            m[name][1, 1](out, *arguments)
            assert not runs or out.item() == expected, name
