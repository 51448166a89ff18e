"""The entry points that pytest and setuptools load in every project, once kernbind is installed.

They are outside the kernbind package so that other projects do not wait for it and NumPy to load.
`kernbind python` imports this package before pytest starts, hence the marker PYTEST_DONT_REWRITE.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pytest


def attach(project: Any, keyword: str, extensions: Any) -> None:
    """Extends a setuptools project's commands if it has a `kernbind.setuptools.Extension`."""
    if ours := [extension for extension in extensions if hasattr(extension, "_kb_attach")]:
        ours[0]._kb_attach(project)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("kernbind").addoption(
        "--kernbind-check",
        action="store_true",
        help="run every kernel on the CPU, checked for overruns, races and divergent barriers",
    )


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Sets KERNBIND_CHECK. pytest_configure would be too late for a conftest that loads kernels."""
    if getattr(early_config.known_args_namespace, "kernbind_check", False):
        import pytest

        patch = pytest.MonkeyPatch()
        patch.setenv("KERNBIND_CHECK", "1")
        early_config.add_cleanup(patch.undo)


def pytest_report_header(config: pytest.Config) -> list[str]:
    return (
        ["kernbind: kernels are checked, on the CPU"] if config.getoption("kernbind_check") else []
    )
