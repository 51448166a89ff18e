"""The layers include only what they may, and what is listed in two places agrees."""

import ast
import graphlib
import re
import subprocess
from collections import Counter

import pytest

import kernbind as kb
from support.paths import ROOT

# Besides `base` and itself. Guest code shows the core only the headers in test_layers.
MAY_INCLUDE = {
    "base": "",
    "source": "",
    "reflect": "",
    "ptx": "",
    "emulator": "ptx reflect guest",
    "bundle": "reflect",
    "prebuilt": "reflect",
    "compile": "source reflect bundle prebuilt guest",
    "backend": "reflect bundle emulator guest",
    "runtime": "backend",
    "aten": "backend runtime guest",
    "call": "reflect backend runtime aten",
    "module": "source reflect bundle prebuilt compile backend call",
    "contract": "",
    "op": "bundle compile call module contract",
    "opdef": "guest",
    "adapters": "tensorflow xla tensorflow_call.h tensorflow_node.h",
}


def includes(folder):
    files = [path for path in folder.rglob("*") if path.suffix in (".c", ".h", ".cpp")]
    assert files
    return {
        (path, name) for path in files for name in re.findall('#include "(.*)"', path.read_text())
    }


def test_every_layer_is_listed():
    files = [path for path in (ROOT / "src").rglob("*") if path.is_file()]
    assert {path.relative_to(ROOT).parts[1] for path in files} == {*MAY_INCLUDE, "guest"}


@pytest.mark.parametrize("layer", MAY_INCLUDE)
def test_layers(layer):
    allowed = {layer, "base", "kernbind.h", *MAY_INCLUDE[layer].split()}
    used = {name for _, name in includes(ROOT / "src" / layer)}
    assert {name for name in used if name.split("/")[0] not in allowed} == set()
    assert {name for name in used if name.startswith("guest/")} <= {
        "guest/table.h",
        "guest/steps.h",
        "guest/cuda/wrapped.h",
        "guest/cuda/device_code.h",
    }


# A Python module imports only from its own row and the rows above. `_core` is the extension.
PYTHON_LAYERS = [
    "_core",
    "_base",
    "_runtime",
    "_loading",
    "_op",
    "_builtin",
    "ops",
    "_frameworks",
    "_packaging",
    "_drop_in",
    "_callbacks _stored_names _shipped cpp_extension setuptools tensorflow tensorrt",
    "__init__",
    "_cli",
    "__main__",
]


def python_imports():
    """Maps each module to those that it imports anywhere in its code, or names in a string."""
    package = ROOT / "python/kernbind"
    paths = {
        ".".join(p.relative_to(package).with_suffix("").parts): p for p in package.rglob("*.py")
    }
    graph = {"_core": set()} | {module: set() for module in paths}
    for module, path in paths.items():
        names = []
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                assert not node.level, f"{module} has a relative import"
                names += [f"{node.module}.{alias.name}" for alias in node.names]
            elif isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif (
                isinstance(node, ast.Constant)
                and str(node.value).removeprefix("kernbind.") in paths
            ):
                names += [node.value] if "." in node.value else []
        for top, *parts in (name.split(".") for name in names):
            holders = ".".join(parts), ".".join(parts[:-1]), ".".join([*parts[:-1], "__init__"])
            if top == "kernbind":
                graph[module].add(next(x for x in holders if x in graph))
    return graph


def test_python_layers():
    row = {name: i for i, names in enumerate(PYTHON_LAYERS) for name in names.split()}
    graph = python_imports()
    assert {module.split(".")[0] for module in graph} == row.keys()
    graph["_op.adapters"] = {x for x in graph["_op.adapters"] if not x.startswith("_frameworks.")}
    for module, imported in graph.items():
        assert not [x for x in imported if row[x.split(".")[0]] > row[module.split(".")[0]]], module
    graphlib.TopologicalSorter(graph).prepare()  # Raises for any cycle, even within one row.
    extension = "".join(path.read_text() for path in (ROOT / "python/ext").iterdir())
    assert re.findall(r"PyImport_Import\w*\((.*?)\)", extension) == ['"torch._C"']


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


def test_no_folder_has_more_than_25_subjects():
    files = [path for top in ("docs", "python", "src", "tests") for path in (ROOT / top).rglob("*")]
    counts = Counter(folder for folder, _ in {(path.parent, path.stem) for path in files})
    crowded = [str(folder.relative_to(ROOT)) for folder, count in counts.items() if count > 25]
    assert [x for x in crowded if not x.startswith("src/guest") and "__pycache__" not in x] == []


def test_a_tag_names_one_struct():
    """The exception is `kb_image`, an opaque handle that each back end defines."""
    text = "".join(path.read_text() for path in (ROOT / "src").rglob("*.[ch]"))
    tags = Counter(re.findall(r"\bstruct (kb_\w+) \{", text))
    assert [tag for tag, count in tags.items() if count > 1] == ["kb_image"]


def test_one_version():
    assert f'\nversion = "{kb.__version__}"' in (ROOT / "pyproject.toml").read_text()


def test_every_wrapped_function_has_a_hook():
    listing = (ROOT / "src/guest/cuda/wrapped.h").read_text().split("#define")[2]
    hooks = (ROOT / "src/guest/cuda/hooks.cpp").read_text()
    defined = set(re.findall(r"(?:\nWRAP\(|extern \"C\" \w+ __wrap_)(\w+)", hooks))
    assert set(re.findall(r"\w*cuda[A-Z]\w+", listing)) == defined
