"""The entry point that setuptools calls for every project that has `ext_modules`."""

from typing import Any


def attach(project: Any, keyword: str, extensions: Any) -> None:
    """Extends the project's commands if it has a `kernbind.setuptools.Extension`."""
    if ours := [extension for extension in extensions if hasattr(extension, "_kb_attach")]:
        ours[0]._kb_attach(project)
