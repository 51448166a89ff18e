"""Where the tests find their sources, their stored files and the checkout."""

import functools
from pathlib import Path

import kernbind as kb

ROOT = Path(__file__).parents[2]
TESTS, EXAMPLES, STORED = ROOT / "tests", ROOT / "examples", ROOT / "tests/stored"
KERNELS = Path(kb._core.__file__).parent / "kernels"


@functools.cache
def source_path(name):
    """Finds a source by name, in tests/sources/ or in any area's sources/ folder."""
    [path] = TESTS.glob(f"**/sources/{name}")
    return path
