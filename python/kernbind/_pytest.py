"""`pytest --kernbind-check`. pytest loads this wherever kernbind is installed."""

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("kernbind").addoption(
        "--kernbind-check",
        action="store_true",
        help="run every kernel on the CPU, checked for overruns, races and divergent barriers",
    )


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """A conftest may load kernels as it is imported, which is before pytest_configure."""
    if getattr(early_config.known_args_namespace, "kernbind_check", False):
        patch = pytest.MonkeyPatch()
        patch.setenv("KERNBIND_CHECK", "1")
        early_config.add_cleanup(patch.undo)


def pytest_report_header(config: pytest.Config) -> list[str]:
    return (
        ["kernbind: kernels are checked, on the CPU"] if config.getoption("kernbind_check") else []
    )
