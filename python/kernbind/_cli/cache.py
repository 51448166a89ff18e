"""Show the cache's folder and size, or clear it.

The cache holds builds and tuning results. KERNBIND_CACHE_DIR moves it, and KERNBIND_CACHE_MAX_BYTES
sets its limit. Clearing removes only kernbind's own files, and is safe while programs use them.
"""

import argparse

from kernbind import _core


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "action",
        nargs="?",
        choices=["size", "place", "clear"],
        help="print its size in bytes, print its folder, or empty it; by default, print a summary",
    )


def summary() -> str:
    files, size = _core.cache_measure()
    return f"{_core.cache_folder()}: {files} file{'s' * (files != 1)}, {size / 1e6:.1f} MB"


def run(options: argparse.Namespace) -> None:
    before = summary()  # Raises, with the reason, if there can be no cache.
    if options.action == "clear":
        _core.cache_clear()
        print(f"cleared {before}")
    elif options.action == "size":
        print(_core.cache_measure()[1])
    else:
        print(_core.cache_folder() if options.action == "place" else before)
