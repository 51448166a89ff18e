"""What each fuzzer starts from, all made from the tests' own sources and contracts."""

import ast
import functools
import re
import shutil
import subprocess
import sys

from elftools.elf.elffile import ELFFile

from support import bundle_format
from support.loading import source_path
from support.paths import TESTS

PART = b"<part>"  # As in fuzz.h.
SECTIONS = ("info", "abbrev", "str", "line_str", "str_offsets", "addr", "line", "ranges")
OPTIONS = ("threads", "grid", "block", "shared", "requires", "scratch", "zeros", "host")


@functools.cache
def nodes():
    paths = sorted(TESTS.rglob("test_*.py"))
    return [node for path in paths for node in ast.walk(ast.parse(path.read_text()))]


def strings():
    return [n.value for n in nodes() if isinstance(n, ast.Constant) and isinstance(n.value, str)]


def snippets():
    """Returns the sources' paragraphs and the tests' inline sources. Small seeds mutate best."""
    texts = [path.read_text() for path in sorted(TESTS.glob("**/sources/**/*.*"))]
    paragraphs = [part for text in texts for part in text.split("\n\n")]
    return paragraphs + [text for text in strings() if "__global__" in text]


def built(folder, command, name, texts, most):
    """Compiles the texts in turn, and returns the outputs of the first `most` that succeed."""
    found = []
    for text in texts:
        (folder / name).write_text(text)
        output = folder / f"{len(list(folder.iterdir()))}.kb"
        arguments = [*command, name, "-o", output]
        if not subprocess.run(arguments, cwd=folder, capture_output=True, check=False).returncode:
            found.append(output)
        if len(found) == most:
            break
    assert found, f"{command} built nothing"
    return found


@functools.cache
def libraries(folder):
    texts = [text for text in snippets() if "#include" not in text]
    types = [text for text in texts if any(w in text for w in ("struct ", "union ", "enum "))]
    flags = ["-shared", "-fPIC", "-fno-eliminate-unused-debug-types", "-Wl,-z,noseparate-code"]
    flags += [f"-D__{word}__=" for word in ("global", "device", "host", "constant")]
    ways = ["-gdwarf-2", "-gdwarf-4 -O1", "-gdwarf-5", "-g -gz", "-g -c -ffunction-sections"]
    shapes = "".join(source_path(f"prebuilt/shapes.{end}").read_text() for end in ("h", "cpp"))
    (folder / "shapes.h").touch()
    found = []
    for compiler in "g++", "clang++":
        for i, way in enumerate(ways):
            some = types[i :: len(ways)]
            found += built(folder, [compiler, *flags, *way.split()], "source.cpp", some, 8)
        found += built(folder, [compiler, "-shared", "-fPIC", "-g", "-O1"], "a.cpp", [shapes], 1)
    return found


def elves(folder):
    for path in libraries(folder):
        with path.open("rb") as file:
            yield ELFFile(file)


def elf(folder):
    return [path.read_bytes() for path in libraries(folder)]


def dwarf(folder):
    for file in elves(folder):
        sections = [file.get_section_by_name(f".debug_{name}") for name in SECTIONS]
        yield PART.join(section.data() if section else b"" for section in sections)


def symbol(folder):
    for file in elves(folder):
        yield from (
            entry.name.encode() for entry in file.get_section_by_name(".symtab").iter_symbols()
        )


def ptx(folder):
    if not shutil.which("nvcc"):
        raise SystemExit("the seeds of PTX need nvcc on PATH")
    kernels = [text for text in snippets() if "__global__" in text]
    wholes = [source_path(name).read_text() for name in ("cooperative.cu", "textures.cu")]
    paths = built(folder, ["nvcc", "-ptx", "-rdc=true"], "source.cu", wholes, 2)
    for texts in kernels[::10], [text for text in kernels if "struct " in text]:
        paths += built(folder, ["nvcc", "-ptx", "-G"], "source.cu", texts, 5)
    return [path.read_bytes() for path in paths]


def emulator(folder):
    kernels = [text for text in snippets() if "__global__" in text]
    names = "waiting.cu", "children.cu", "textures.cu", "scheduling.cu", "asynchronous.cu"
    command = ["nvcc", "-ptx", "-arch=compute_90", "-rdc=true", "-lineinfo"]
    paths = built(folder, command, "source.cu", [source_path(x).read_text() for x in names], 5)
    return [path.read_bytes() for path in paths + built(folder, command, "source.cu", kernels, 20)]


def bundle(folder):
    """Yields the stored bundle whole, then bundles without their code, which the reader skips."""
    stored = TESTS / "stored/version_1.kb"
    yield stored.read_bytes()
    command = [sys.executable, "-m", "kernbind", "build", "--arch", "cpu"]
    texts = [source_path(name).read_text() for name in ("names.cu", "parameters.cu", "stubs.cu")]
    for path in stored, *built(folder, command, "source.cu", texts, 3):
        heading, binaries = bundle_format.read(path.read_bytes())
        heading.count = 1
        for binary in binaries:
            binary.cubin = binary.thunks = binary.library = b""
            records = bundle_format.records(bundle_format.write(heading, [binary]))
            yield PART.join(content for _, _, content in records)


def lexer(_):
    texts = snippets()
    wide = [text.encode(encoding) for encoding in ("utf-16", "utf-32") for text in texts[:3]]
    marks = r"__(global|device|host|constant|shared)__", r"__attribute__((\1))"
    texts = [*texts, *(re.sub(*marks, text) for text in texts)]  # As preprocessed for a GPU.
    return [text.encode(errors="replace") for text in texts] + wide


def contract(_):
    contracts = [text for text in strings() if "->" in text and "[" in text and "\n" not in text]
    options = [{}]
    for node in nodes():
        if isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "op":
            options.append({word.arg: getattr(word.value, "value", "") for word in node.keywords})
    for text in contracts:
        yield text.encode()
    for given, text in zip(options, contracts * len(options), strict=False):
        yield "|".join([text, *(str(given.get(name, "")) for name in OPTIONS), ""]).encode()


def schema(_):
    yield b"ns::f.out(Tensor(a!) x, *, int[2] s=[1, 2], str m='a,b', float? e=1e-5) -> (Tensor,int)"
    yield b"g(bool b=True, Tensor? t=None) -> ()"
    yield b"([Tl)?T[l?[d(if)ntyDz"


def opdef(_):
    """Each line starts with its kb_guest_line_kind."""
    kinds = {"Input": 1, "Output": 2, "Attr": 3}
    for text in source_path("tensorflow_ops.cc").read_text().split("REGISTER_OP")[1:]:
        specs = re.findall(r'\.(Input|Output|Attr)\((".*?")\)', text)
        lines = [f"{kinds[kind]}{ast.literal_eval(spec)}" for kind, spec in specs]
        yield "\n".join(["0AnOp", *lines, "5CPU", "5GPU", "6T", "7count"]).encode()


READERS = {
    f.__name__: f
    for f in (bundle, contract, dwarf, elf, emulator, lexer, opdef, ptx, schema, symbol)
}
