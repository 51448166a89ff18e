"""The layers include only what they may, and what is listed in two places agrees."""

import re
import subprocess

import pytest

import kernbind as kb
from support.paths import ROOT

# Besides `base` and itself. Guest code shows the core only its table and its list of hooks.
MAY_INCLUDE = {
    "base": "",
    "source": "",
    "reflect": "",
    "bundle": "reflect",
    "prebuilt": "reflect",
    "compile": "source reflect bundle prebuilt guest",
    "backend": "reflect bundle guest",
    "runtime": "backend",
    "call": "reflect backend runtime",
    "module": "source reflect bundle prebuilt compile backend call",
    "contract": "",
    "op": "bundle compile call module contract",
    "adapters": "tensorflow xla",
}


def includes(folder):
    files = [path for path in folder.rglob("*") if path.suffix in (".c", ".h", ".cpp")]
    assert files
    return {
        (path, name) for path in files for name in re.findall('#include "(.*)"', path.read_text())
    }


def test_every_layer_is_listed():
    assert {path.name for path in (ROOT / "src").iterdir()} == {*MAY_INCLUDE, "guest"}


@pytest.mark.parametrize("layer", MAY_INCLUDE)
def test_layers(layer):
    allowed = {layer, "base", "kernbind.h", *MAY_INCLUDE[layer].split()}
    used = {name for _, name in includes(ROOT / "src" / layer)}
    assert {name for name in used if name.split("/")[0] not in allowed} == set()
    assert {name for name in used if name.startswith("guest/")} <= {
        "guest/table.h",
        "guest/cuda/wrapped.h",
    }


@pytest.mark.parametrize("folder", ["python/ext", "src/guest"])
def test_outsiders_see_no_internals(folder):
    for path, name in includes(ROOT / folder):
        if (folder, name) != ("python/ext", "kernbind.h"):
            places = path.parent / name, ROOT / folder / "cpu" / name
            assert any(p.exists() and (ROOT / folder) in p.resolve().parents for p in places), name


@pytest.mark.parametrize(("compiler", "standard"), [("cc", "c99"), ("c++", "c++11")])
def test_public_header_stands_alone(compiler, standard):
    flags = f"-std={standard}", "-Wall", "-Wextra", "-pedantic", f"-I{ROOT}/include"
    command = [compiler, "-fsyntax-only", *flags, "-x", "c" if compiler == "cc" else "c++", "-"]
    text = "#include <kernbind.h>\n"
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")


def test_one_version():
    assert f'\nversion = "{kb.__version__}"' in (ROOT / "pyproject.toml").read_text()


def test_every_wrapped_function_has_a_hook():
    listing = (ROOT / "src/guest/cuda/wrapped.h").read_text().split("#define")[2]
    hooks = (ROOT / "src/guest/cuda/hooks.cpp").read_text()
    defined = set(re.findall(r"(?:\nWRAP\(|extern \"C\" \w+ __wrap_)(\w+)", hooks))
    assert set(re.findall(r"\w*cuda[A-Z]\w+", listing)) == defined
