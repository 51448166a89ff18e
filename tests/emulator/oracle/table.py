"""A GPU's stored answers: a digest for each exact form, and the values of each approximation."""

import functools
import zlib
from pathlib import Path

import numpy as np

from .values import inputs_of

PATH = Path(__file__).with_name("answers.npz")


def digest_of(words):
    return zlib.crc32(np.ascontiguousarray(words, "<u8"))


def key_of(form):
    """It covers the inputs too, so a change to the generator cannot pass for a wrong answer."""
    return zlib.crc32(repr((form.text, form.results)).encode()) << 32 | digest_of(inputs_of(form))


def save(answers, gpu):
    exact = [(key_of(form), digest_of(out)) for form, out in answers.items() if not form.ulps]
    close = {form: out for form, out in answers.items() if form.ulps}
    values = {str(key_of(form)): out for form, out in close.items()}
    np.savez_compressed(PATH, gpu=gpu, exact=np.array(exact, np.uint64), **values)


@functools.cache
def load():
    """Maps each form's key to a digest or to values."""
    with np.load(PATH) as stored:
        values = {int(name): stored[name] for name in stored.files if name.isdigit()}
        return dict(stored["exact"].tolist()) | values
