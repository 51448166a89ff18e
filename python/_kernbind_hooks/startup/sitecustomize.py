"""Starts the drop-in in a Python process. `kernbind python` puts this folder on PYTHONPATH."""

import importlib.machinery
import importlib.util
import os
import sys


def _run_hidden_sitecustomize() -> None:
    """Runs the environment's own sitecustomize, which this one hides."""
    here = os.path.dirname(__file__)
    others = [folder for folder in sys.path if os.path.abspath(folder) != here]
    spec = importlib.machinery.PathFinder.find_spec(__name__, others)
    if spec and spec.loader:
        module = sys.modules[__name__] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


if importlib.util.find_spec("_kernbind_hooks"):  # A child may be another environment's Python.
    importlib.import_module("_kernbind_hooks.on_import").install()
_run_hidden_sitecustomize()
