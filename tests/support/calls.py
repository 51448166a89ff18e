"""Short forms for making a call and reading what it wrote."""

import pickle

import numpy as np

import kernbind as kb


def filled_by(function, out, *args, **named):
    """Calls `function(out, *args)`, and returns `out`."""
    function(out, *args, **named)
    return out


def result(kernel, *args, launch=(1, 1)):
    """Launches a kernel whose first parameter points to one number, and returns that number."""
    return filled_by(kernel[launch], kb.ref(), *args).value


def floats(*values):
    return np.array(values, np.float32)


def int_zeros(count):
    return np.zeros(count, np.int32)


def pickled_copy(value):
    return pickle.loads(pickle.dumps(value))
