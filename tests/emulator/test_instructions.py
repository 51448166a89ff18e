"""The emulator gives a GPU's answers, for every form of every instruction that computes."""

import os
import re
import sys

import numpy as np
import pytest

import kernbind as kb
from emulator.oracle.compare import answers_of, mismatch_in, mismatches_with_table
from emulator.oracle.families import FAMILIES
from emulator.oracle.form import form
from support.commands import stdout_of
from support.paths import TESTS

AT_A_LEVEL = """
import pathlib
from emulator.oracle.compare import mismatches_with_table
from emulator.oracle.families import FAMILIES

for name, forms in FAMILIES.items():
    sample = forms[::20] if name == "video" else forms  # These have the same code at every level.
    print(*mismatches_with_table(sample, pathlib.Path()), sep="\\n")
"""


@pytest.mark.parametrize("family", FAMILIES)
def test_the_answers_are_those_that_a_gpu_gave(family, tmp_path):
    assert list(mismatches_with_table(FAMILIES[family], tmp_path)) == []


@pytest.mark.parametrize("level", [0, 1])
def test_older_processors_give_the_same_answers(level, tmp_path):
    path = os.pathsep.join([str(TESTS), *sys.path])
    output = stdout_of(
        sys.executable, "-c", AT_A_LEVEL, cwd=tmp_path, KERNBIND_SIMD=level, PYTHONPATH=path
    )
    assert output.strip() == ""


@pytest.mark.gpu
@pytest.mark.parametrize("family", FAMILIES)
def test_other_inputs_give_this_gpus_answers(family, tmp_path):
    if kb.devices()[0].capability != (9, 0):
        pytest.skip("tensor cores and undefined results differ between generations")
    emulated, real = (
        answers_of(FAMILIES[family], device, tmp_path, seed=1) for device in ("cpu", "cuda")
    )
    pairs = zip(emulated, real, strict=True)
    mismatches = [mismatch_in(each, got, wanted, seed=1) for (each, got), (_, wanted) in pairs]
    assert list(filter(None, mismatches)) == []


def test_the_comparison_notices_a_wrong_bit_or_too_large_an_error():
    exact, close = form("neg.f32", "f32", "f32"), form("rcp.approx.f32", "f32", "f32", ulps=1)
    one, nan = np.full((1, 1), 0x3F800000, np.uint64), np.full((1, 1), 0x7FFFFFFE, np.uint64)
    assert mismatch_in(exact, one + 1, one)
    assert not mismatch_in(close, one + 1, one)
    assert mismatch_in(close, one + 2, one)
    assert mismatch_in(close, nan + 1, nan)


@pytest.mark.parametrize(
    "unknown",
    [
        form("add.rn.s32", "s32", "s32 s32"),
        form("add.s32", "s32", "s32 s32 s32"),
        form("add.s32", "s32", "s32 s32", "d0, -a0, a1"),
        form("add.s32", "s32", "s32 s32", "d0, a0.b1, a1"),
        form("div.f32", "f32", "f32 f32"),
        form("max.f32", "f32", "f32 f32 f32"),
        form("fma.rn.oob.f16", "f16", "f16 f16 f16"),
        form("cvt.s32.f32", "s32", "f32"),
        form("cvt.rn.f64.f32", "f64", "f32"),
        form("setp.ltu.s32", "pred", "s32 s32"),
        form("atom.global.and.f32", "f32", "f32", "d0, [OUT], a0"),
        form("vadd4.u32.u32.u32", "b32", "b32 b32 b32", "d0, a0.b8210, a1, a2"),
        form(
            "mma.sync.aligned.m8n8k16.col.col.s32.s8.s8.s32",
            "s32 s32",
            "s32",
            "{d0, d1}, {a0}, {a0}, {a0, a0}",
        ),
        form("wmma.load.a.sync.aligned.row.m8n8k4.tf32", "b32", "b32", "{d0}, [WARP_IN]"),
    ],
    ids=lambda unknown: unknown.text,
)
def test_an_unknown_form_is_refused_by_name(unknown, tmp_path):
    with pytest.raises(kb.Error, match=f"cannot run this: .*{re.escape(unknown.text.split()[0])}"):
        list(answers_of([unknown], "cpu", tmp_path))
