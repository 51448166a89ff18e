"""Changes a framework's modules as they are imported, in a process under `kernbind python`.

Nothing else is imported until then, so a process that uses no framework does not wait for one.
"""

import importlib
import os
import sys

VARIABLE = "KERNBIND_DROP_IN"  # "gpu", or "cpu" if PyTorch's "cuda" is to mean the CPU.
STARTUP_FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")

TYPE_CHECKING = False  # Importing `typing` would slow the start of every process.
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any


class _Loader:
    """Runs a module with its real loader, then gives it to the function `patch` of `patcher`."""

    def __init__(self, loader: "Any", patcher: str) -> None:
        self._loader, self._patcher = loader, patcher

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._loader, name)

    def exec_module(self, module: "Any") -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        importlib.import_module(self._patcher).patch(module)


class _Finder:
    def __init__(self, patchers: dict[str, str]) -> None:
        self._patchers = patchers

    def find_spec(
        self, name: str, path: "Any", target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if name not in self._patchers or target:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec: Any = hasattr(finder, "find_spec") and finder.find_spec(name, path)
            if spec:
                spec.loader = spec.loader and _Loader(spec.loader, self._patchers[name])
                return spec  # type: ignore[no-any-return]
        return None


def install() -> None:
    if not os.environ.get(VARIABLE):
        return
    patchers = {
        "torch.utils.cpp_extension": "kernbind._drop_in.replace",
        "tensorflow.python.framework.load_library": "kernbind._drop_in.tensorflow",
    }
    if os.environ[VARIABLE] == "cpu":
        patchers["torch"] = "kernbind._drop_in.cuda_on_cpu.install"
        patchers["tensorflow.python.framework.test_util"] = "kernbind._drop_in.tensorflow"
    for name in patchers.keys() & sys.modules.keys():  # A .pth file has imported it.
        importlib.import_module(patchers[name]).patch(sys.modules[name])
    sys.meta_path.insert(0, _Finder(patchers))
