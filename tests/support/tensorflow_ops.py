"""The module of ops that are written for TensorFlow."""

import functools

import kernbind as kb
from support.loading import source_path

SOURCES = [source_path("tensorflow_ops.cc"), source_path("tensorflow_ops.cu.cc")]
DEFINES = {"GOOGLE_CUDA": 1}


@functools.cache
def ops_on(device):
    return kb.load(SOURCES, defines=DEFINES, device=device)
