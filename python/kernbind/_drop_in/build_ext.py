"""`CppExtension`, `CUDAExtension` and `BuildExtension`, which build a bundle and a shim."""

import copy
import importlib.machinery
import json
import os
import shutil
from pathlib import Path
from typing import Any

import setuptools
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError as SetupError

from kernbind._base.errors import CompileError, SourceFileError, UnsupportedError
from kernbind._drop_in import built, fall_back, flags, targets
from kernbind._loading.load import build
from kernbind._packaging import package, setuptools_commands

# The attributes of a setuptools.Extension that hold flags, with each one's prefix.
_PREFIXES = {
    "include_dirs": "-I",
    "undef_macros": "-U",
    "library_dirs": "-L",
    "libraries": "-l",
    "extra_objects": "",
    "extra_link_args": "",
}
_OTHER_LISTS = "define_macros", "runtime_library_dirs", "export_symbols", "depends"


class CppExtension(setuptools.Extension):  # type: ignore[misc]
    """An item of `ext_modules` for a PyTorch extension. It takes `setuptools.Extension`'s
    arguments, and `extra_compile_args` may be a dict with the keys "cxx" and "nvcc"."""

    _kb_attach = staticmethod(setuptools_commands.attach)
    _kb_has_bundle = False
    _kb_function = "CppExtension"  # The name of PyTorch's function for such an extension.

    def __init__(self, name: str, sources: Any, *args: Any, **named: Any) -> None:
        self._kb_linking = {key: named.pop(key) for key in list(named) if key.startswith("dlink")}
        super().__init__(name, [os.fspath(source) for source in sources], *args, **named)
        self.language = "c++"
        self._kb_wants_limited_api = self.py_limited_api

    @staticmethod
    def _kb_build_ext(base: type) -> type:
        """Returns a build_ext that builds this class, whichever one the project has chosen."""
        if issubclass(base, BuildExtension):
            return base
        is_plain = issubclass(BuildExtension, base)
        return BuildExtension if is_plain else type("build_ext", (BuildExtension, base), {})

    def _kb_with_cuda(self) -> bool:
        return self._kb_function == "CUDAExtension" or flags.has_cuda(self.sources)

    def _kb_keywords(self, command: Any) -> dict[str, Any]:
        """Returns the keywords of `kb.load`. `command` has the options of build_ext itself."""
        if self._kb_linking.get("dlink_libraries"):
            raise UnsupportedError("kernbind does not link dlink_libraries")
        given, extra = flags.Flags(self.name, self._kb_with_cuda()), self.extra_compile_args or []
        for name, value in [*(command.define or ()), *self.define_macros]:
            given.add([f"-D{name}" if value is None else f"-D{name}={value}"])
        for name, prefix in _PREFIXES.items():
            items = [*(getattr(self, name) or ()), *(getattr(command, name, None) or ())]
            given.add(prefix + os.fspath(item) for item in items)
        given.add(extra.get("cxx", ()) if isinstance(extra, dict) else extra)
        if isinstance(extra, dict) and flags.has_cuda(self.sources):
            given.add(extra.get("nvcc", ()), for_nvcc=True)
        return given.keywords()

    def _kb_for_pytorch(self) -> Any:
        names = *_PREFIXES, *_OTHER_LISTS, "extra_compile_args"
        named = {name: copy.deepcopy(getattr(self, name)) for name in names}
        named.update(self._kb_linking, py_limited_api=self._kb_wants_limited_api)
        return fall_back.pytorchs(self._kb_function)(self.name, list(self.sources), **named)


class CUDAExtension(CppExtension):
    """Like `CppExtension`, for an extension that uses CUDA."""

    _kb_function = "CUDAExtension"


class BuildExtension(build_ext):  # type: ignore[misc]
    """The `build_ext` command for PyTorch extensions. Other extensions go to PyTorch's command."""

    @classmethod
    def with_options(cls, **options: Any) -> type:
        """Returns a subclass whose constructor gets `options`, such as no_python_abi_suffix."""

        def start(self: Any, *args: Any, **named: Any) -> None:
            cls.__init__(self, *args, **{**named, **options})

        return type(cls.__name__, (cls,), {"__init__": start})

    def __init__(self, *args: Any, **options: Any) -> None:
        self.no_python_abi_suffix, self.use_ninja = False, True
        self._kb_in_place = False
        self._kb_beside: dict[str, list[str]] = {}  # The names of the files beside each shim.
        super().__init__(*args, **options)

    def get_ext_filename(self, fullname: str) -> str:
        name: str = super().get_ext_filename(fullname)
        folder, file = os.path.split(name)
        plain = os.path.join(folder, file.partition(".")[0] + ".so")
        return plain if self.no_python_abi_suffix else name

    def run(self) -> None:
        self._kb_in_place = bool(self.inplace)  # setuptools hides `inplace` while it builds.
        self.force, self.parallel = True, None  # kernbind has its own cache and parallel builds.
        super().run()

    def build_extension(self, ext: Any) -> None:
        if not isinstance(ext, CppExtension):
            return self._kb_delegate(ext)
        _remove_builds(Path(self.get_ext_fullpath(ext.name)))
        ext._kb_has_bundle, ext.py_limited_api = False, ext._kb_wants_limited_api
        if fall_back.is_forced():
            return self._kb_delegate(ext._kb_for_pytorch())
        try:
            try:
                self._kb_write_bundle(ext)
            except (CompileError, SourceFileError, UnsupportedError) as error:
                _remove_builds(Path(self.get_ext_fullpath(ext.name)))
                with fall_back.after(error, ext.name, ext._kb_with_cuda()):
                    return self._kb_delegate(ext._kb_for_pytorch())
        except fall_back.BuildError as error:  # setuptools prints its own errors with no traceback.
            raise SetupError(str(error)) from None
        ext._kb_has_bundle = ext.py_limited_api = True
        return self._kb_write_shim(ext)

    def _kb_write_bundle(self, ext: CppExtension) -> None:
        bundle, record = built.files_beside(self.get_ext_fullpath(ext.name))
        bundle.parent.mkdir(parents=True, exist_ok=True)
        keywords, sources = ext._kb_keywords(self), [os.path.abspath(x) for x in ext.sources]
        with_sources = {"paths": sources, **keywords}
        targets.write(ext.name, bundle, ext._kb_with_cuda(), self._kb_in_place, with_sources)
        module = build(None, bundle, device="cpu", inspect=True)
        fall_back.require_complete(module)
        needs = module._kb_symbols.native.about()["needs"] or []
        package.copy_libraries(package.library_files(keywords["libraries"]), needs, bundle.parent)
        # The record names this machine's folders, so an ordinary wheel does not get one.
        if self._kb_in_place or os.environ.get("KERNBIND_CHECK") == "1":
            record.write_text(json.dumps({"path": sources, **keywords}, indent=1))
        names = [bundle.name, record.name, *needs]
        self._kb_beside[ext.name] = [x for x in names if (bundle.parent / x).exists()]

    def _kb_write_shim(self, ext: CppExtension) -> None:
        shim = copy.copy(ext)
        for name in *_PREFIXES, *_OTHER_LISTS:
            setattr(shim, name, [])
        shim.sources = [str(Path(__file__).with_name("shim.c"))]
        shim.define_macros = [("KB_INIT", f"PyInit_{ext.name.rpartition('.')[2]}")]
        shim.language, shim.extra_compile_args, shim.extra_link_args = "c", ["-g0"], ["-ldl"]
        super().build_extension(shim)

    def _kb_delegate(self, ext: Any) -> None:
        """Builds one extension with PyTorch's command, in this command's folders."""
        options = {name: getattr(self, name) for name in ("no_python_abi_suffix", "use_ninja")}
        project, every = self.distribution, self.distribution.ext_modules
        command = fall_back.pytorchs("BuildExtension")(project, **options)
        project.ext_modules = [ext]
        try:
            command.ensure_finalized()
        finally:
            project.ext_modules = every
        shared = "build_lib build_temp debug define undef include_dirs libraries library_dirs rpath"
        vars(command).update({name: getattr(self, name) for name in shared.split()})
        command.run()

    def _kb_places(self, ext: Any) -> tuple[Path, Path]:
        """Returns the shim's paths: in the build tree, and for an in-place build."""
        name = self.get_ext_fullname(ext.name)
        file = self.get_ext_filename(name)
        folder = self.get_finalized_command("build_py").get_package_dir(name.rpartition(".")[0])
        return Path(self.build_lib, file), Path(folder, os.path.basename(file))

    def _kb_companions(self) -> dict[str, str]:
        return {
            str(in_tree.with_name(name)): str(in_place.with_name(name))
            for ext in self.extensions
            for in_tree, in_place in [self._kb_places(ext)]
            for name in self._kb_beside.get(ext.name, ())
        }

    def copy_extensions_to_source(self) -> None:
        for ext in self.extensions:
            if isinstance(ext, CppExtension):
                _remove_builds(self._kb_places(ext)[1])
        super().copy_extensions_to_source()
        for in_tree, in_place in self._kb_companions().items():
            Path(in_place).unlink(missing_ok=True)  # Do not overwrite a file that is mapped.
            shutil.copyfile(in_tree, in_place)

    def get_outputs(self) -> list[str]:
        return sorted({*super().get_outputs(), *self._kb_companions()})

    def get_output_mapping(self) -> dict[str, str]:
        others: dict[str, str] = getattr(super(), "get_output_mapping", dict)()
        return {**others, **(self._kb_companions() if self.inplace else {})}


def _remove_builds(library: Path) -> None:
    """Removes an extension's earlier builds. Python might import one in place of the new build."""
    stem = library.name.partition(".")[0]
    others = [library.with_name(stem + suffix) for suffix in importlib.machinery.EXTENSION_SUFFIXES]
    for path in *others, *built.files_beside(library):
        path.unlink(missing_ok=True)
