"""Ships CUDA files as a Python module. See docs/shipping.md.

>>> setup(name="add2", ext_modules=[Extension("add2", ["kernel/add2.cu"])])
"""

import os
from collections.abc import Iterable

import setuptools

from kernbind._loading import load
from kernbind._packaging import package, setuptools_commands

__all__ = ["Extension"]


def _listed(what: str, items: load.Path | Iterable[load.Path]) -> list[str]:
    return [os.fsdecode(item) for item in load._encode(what, items)]


class Extension(setuptools.Extension):  # type: ignore[misc]
    """An item of `ext_modules` that compiles `sources` into the module `name`.

    archs      the targets, by default [75, 80, 90, "cpu"]; KERNBIND_ARCHS overrides this
    instances  template instances to add to those that the source uses, like ["scale<float>"]
    depends    extra files for the sdist, besides the sources and the headers that they include

    The other keywords are `kernbind.load`'s. A shared library that is given by its path is shipped
    with the module.
    """

    _kb_attach = staticmethod(setuptools_commands.attach)

    def __init__(
        self,
        name: str,
        sources: load.Path | Iterable[load.Path],
        *,
        archs: load.Archs | None = None,
        instances: Iterable[str] = (),
        defines: load.Defines | None = None,
        include_dirs: Iterable[load.Path] = (),
        libraries: Iterable[load.Path] = (),
        options: Iterable[str] = (),
        depends: Iterable[load.Path] = (),
    ) -> None:
        package.check_name(name)
        super().__init__(
            name,
            _listed("sources", sources),
            include_dirs=_listed("include_dirs", include_dirs),
            libraries=_listed("libraries", libraries),
            depends=_listed("depends", depends),
        )
        encoded = load.encode_archs(archs)
        self.archs = None if encoded is None else _listed("archs", encoded)
        self.instances = _listed("instances", instances)
        self.defines = defines
        self.options = _listed("options", options)
