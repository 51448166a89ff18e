"""What the benchmarks share."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent


class Row(NamedTuple):
    name: str
    figure: str
    target: str = ""
    met: bool | None = None


def nvcc_shared(source: str, output: Path, *options: str, arch: str) -> None:
    command = ["nvcc", "-shared", "-Xcompiler=-fPIC", f"-arch={arch}", HERE / source, "-o", output]
    subprocess.run([*command, *options], check=True)


def in_new_process(script: str, **variables: str) -> list[float]:
    """The numbers that the script prints."""
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(script)],
        env={**os.environ, **variables},
        cwd=HERE,
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    return [float(word) for word in done.stdout.split()]
