"""Runs forms with kernbind, and compares their answers with a GPU's."""

import numpy as np

import kernbind as kb

from . import table
from .form import BLOCK, batches_of, source_of, width_of
from .values import FORMATS, U64, decode, inputs_of


def answers_of(forms, device, folder, seed=0):
    """Yields each form with its answers."""
    for number, batch in enumerate(batches_of(forms)):
        path = folder / f"forms_{number}.cu"
        path.write_text(source_of(batch))
        run = kb.load(path, device=device).run
        for which, form in enumerate(batch):
            inputs = inputs_of(form, seed)
            out = np.zeros((len(inputs), len(form.results)), U64)
            run[len(inputs) // BLOCK, BLOCK](
                out, inputs, len(form.results), len(form.inputs), which
            )
            yield form, out


def are_close(form, got, wanted):
    """Whether each approximation is within its error. A NaN, and any sign, must be the same."""
    kind, _, count = form.results[0].partition("x")
    bits, close = width_of(kind), True
    for item in range(int(count or 1)):
        x, y = (each >> U64(item * bits) & U64(2**bits - 1) for each in (got, wanted))
        with np.errstate(invalid="ignore"):
            gap = abs(decode(x, kind) - decode(y, kind))
        is_near = (np.maximum(x, y) - np.minimum(x, y) <= form.ulps) & ~np.isnan(gap)
        if ".ftz" in form.text:  # Then zero's neighbour is the least normal number.
            is_near |= gap == decode(np.array([1 << FORMATS[kind][1]], U64), kind)
        close &= (x == y) | is_near | (gap < form.margin)
    return close


def mismatch_in(form, got, wanted, seed=0):
    """Describes how the answers differ, or returns None. `wanted` may be a digest."""
    if isinstance(wanted, int):
        return None if table.digest_of(got) == wanted else f"{form.text} has another digest"
    wrong = np.flatnonzero(~(are_close(form, got, wanted) if form.ulps else got == wanted).all(1))
    if not len(wrong):
        return None
    a, d, e = (
        " ".join(f"{x:x}" for x in rows[wrong[0]]) for rows in (inputs_of(form, seed), got, wanted)
    )
    return f"{form.text} is wrong in {len(wrong)} cases; {a} gave {d}, not {e}"


def mismatches_with_table(forms, folder):
    stored = table.load()
    for form, got in answers_of(forms, "cpu", folder):
        if (wanted := stored.get(table.key_of(form))) is None:
            yield f"{form.text} is not in the table; run record.py on a GPU"
        elif mismatch := mismatch_in(form, got, wanted):
            yield mismatch
