"""Fixtures that build bundles."""

import functools

import pytest

from kernbind._loading.load import write_bundle
from support.loading import source_path

INSTANCES = [
    *("scale<float>", "scale<long>", "scale<half>"),
    *("fill<int>", "fill<int, 8, Mode::Negate, true>"),
    *("pick<int>(int *)", "pick<int>(int *, int)"),
]


@pytest.fixture(scope="session")
def shipped(tmp_path_factory):
    """Returns a function that builds a test source, with INSTANCES, into a bundle."""

    @functools.cache
    def make(source, archs):
        path = tmp_path_factory.mktemp("bundle") / "shipped.kb"
        write_bundle(source_path(source), path, archs=archs, instances=INSTANCES)
        return path

    return make


@pytest.fixture
def bundle(tmp_path, write_file):
    """Returns a function that builds a bundle from source texts, and then deletes the sources."""

    def make(*texts, archs="cpu", **options):
        paths = [write_file(f"part{i}.cu", text) for i, text in enumerate(texts)]
        write_bundle(paths, tmp_path / "made.kb", archs=archs, **options)
        for path in paths:
            path.unlink()
        return tmp_path / "made.kb"

    return make
