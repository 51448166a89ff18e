"""Extends a setuptools project to build `kernbind.setuptools.Extension`s, with no `cmdclass`."""

import contextlib
import os
import re
import sys
from pathlib import Path
from typing import Any

from kernbind._base.errors import Error, SourceFileError
from kernbind._core import VERSION
from kernbind._loading.load import write_bundle
from kernbind._packaging import package


def _is_ours(extension: object) -> bool:
    return hasattr(extension, "_kb_attach") and not _is_for_torch(extension)


def _is_for_torch(extension: object) -> bool:
    """Whether it comes from `kernbind.cpp_extension`, whose own build_ext builds it."""
    return hasattr(extension, "_kb_build_ext")


def _compiling(extension: Any) -> dict[str, Any]:
    names = "defines", "include_dirs", "libraries", "options"
    return {name: getattr(extension, name) for name in names}


def _inputs(extension: Any) -> list[str]:
    """Returns the extension's input files that are inside the project, as relative paths."""
    paths = [*extension.sources, *extension.depends, *package.library_files(extension.libraries)]
    with contextlib.suppress(SourceFileError):  # A later build step may generate a source.
        paths += write_bundle(extension.sources, None, **_compiling(extension))
    relative = {Path(os.path.relpath(path)) for path in paths}
    return sorted(path.as_posix() for path in relative if os.pardir not in path.parts)


def _build_ext(base: Any) -> type:
    """Subclasses the project's build_ext, such as PyTorch's, and hides our extensions from it."""
    from setuptools.errors import CompileError

    class build_ext(base):  # type: ignore[misc]
        def finalize_options(self) -> None:
            every = self.distribution.ext_modules
            self._kb_extensions = [extension for extension in every if _is_ours(extension)]
            self.distribution.ext_modules = [other for other in every if not _is_ours(other)]
            try:
                super().finalize_options()
            finally:
                self.distribution.ext_modules = every

        def _kb_folders(self, extension: Any) -> tuple[Path, Path]:
            """Returns the module's folders: in the build tree, and for an in-place build."""
            *parents, last = parts = self.get_ext_fullname(extension.name).split(".")
            parent = self.get_finalized_command("build_py").get_package_dir(".".join(parents))
            return Path(self.build_lib, *parts), Path(parent, last)

        def _kb_outputs(self) -> dict[str, str]:
            return {
                str(built / name): str(in_place / name)
                for built, in_place in map(self._kb_folders, self._kb_extensions)
                for name in package.files_in(in_place if self.inplace else built)
            }

        def run(self) -> None:
            super().run()
            for extension in self._kb_extensions:
                built, in_place = self._kb_folders(extension)
                try:
                    package.check_place(extension.name, in_place)
                    package.write(
                        extension.name,
                        extension.sources,
                        in_place if self.inplace else built,
                        archs=os.environ.get("KERNBIND_ARCHS") or extension.archs,
                        instances=extension.instances,
                        **_compiling(extension),
                    )
                except Error as error:  # setuptools prints its own errors with no traceback.
                    raise CompileError(f"kernbind: {error}") from None

        def get_source_files(self) -> list[str]:
            try:
                ours = [path for extension in self._kb_extensions for path in _inputs(extension)]
            except Error as error:
                raise CompileError(f"kernbind: {error}") from None
            return [*super().get_source_files(), *ours]

        def get_outputs(self) -> list[str]:
            return sorted({*super().get_outputs(), *self._kb_outputs()})

        def get_output_mapping(self) -> dict[str, str]:
            others: dict[str, str] = getattr(super(), "get_output_mapping", dict)()
            return {**others, **(self._kb_outputs() if self.inplace else {})}

    return build_ext


def _bdist_wheel(base: Any) -> type:
    class bdist_wheel(base):  # type: ignore[misc]
        def get_tag(self) -> tuple[str, str, str]:
            """A bundle depends on the platform, but not on Python's version or ABI."""
            python, abi, platform = super().get_tag()
            every = self.distribution.ext_modules
            is_alone = all(_is_ours(x) or getattr(x, "_kb_has_bundle", False) for x in every)
            return ("py3", "none", platform) if is_alone else (python, abi, platform)

    return bdist_wheel


def _require_kernbind(project: Any) -> None:
    from setuptools.config.pyprojecttoml import load_file

    required = list(project.install_requires or ())
    optional = [item for items in (project.extras_require or {}).values() for item in items]
    if any(re.match(r"(?i)\s*kernbind(?![\w.-])", str(item)) for item in required + optional):
        return
    path = Path(project.src_root or "", "pyproject.toml")
    table = load_file(path).get("project") if path.exists() else None
    wanted = f"kernbind>={VERSION}"
    is_fixed = table is not None and "dependencies" not in table.get("dynamic", ())
    # A build should add dependencies only if pyproject.toml lists them as dynamic. But a project
    # that was written for PyTorch's builder must build with no edit.
    if is_fixed and any(map(_is_ours, project.ext_modules)):
        sys.exit(f'error: kernbind: add "{wanted}" to the dependencies in pyproject.toml')
    project.install_requires = project.metadata.install_requires = [*required, wanted]


def attach(project: Any) -> None:
    """Extends build_ext and bdist_wheel, after setup.cfg and pyproject.toml have chosen them."""
    read_configuration, find_command = project.parse_config_files, project.get_command_class
    extenders = {"build_ext": _build_ext, "bdist_wheel": _bdist_wheel}
    extended: dict[str, type] = {}

    def get_command_class(name: str) -> Any:
        if name in extenders and name not in extended:
            base, for_torch = find_command(name), list(filter(_is_for_torch, project.ext_modules))
            if name == "build_ext" and for_torch:
                base = for_torch[0]._kb_build_ext(base)
            extended[name] = extenders[name](base)
        return extended.get(name) or find_command(name)

    def parse_config_files(*args: Any, **named: Any) -> None:
        read_configuration(*args, **named)
        _require_kernbind(project)
        project.get_command_class = get_command_class

    project.parse_config_files = parse_config_files
