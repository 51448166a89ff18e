"""The folders of the checkout and of the installed package."""

from pathlib import Path

import kernbind as kb

ROOT = Path(__file__).parents[2]
TESTS, EXAMPLES, STORED = ROOT / "tests", ROOT / "examples", ROOT / "tests/stored"
KERNELS = Path(kb._core.__file__).parent / "kernels"
