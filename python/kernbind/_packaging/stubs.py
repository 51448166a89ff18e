"""Generates a module's type stub. So that a source cannot inject code, its names appear only if
they are identifiers, and its comments only inside escaped strings."""

import enum
import keyword
import re
import textwrap
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from kernbind._base import c_types
from kernbind._base.errors import Error
from kernbind._core import Function
from kernbind._loading.module import Module, Namespace
from kernbind._loading.variable import Variable

Description = dict[str, Any]  # A record of kb_function_describe.

# A source's names may shadow Python's, so the stub's own names start with `_kb`.
_PREAMBLE = """\
# mypy: disable-error-code="overload-cannot-match"
from typing import TypeAlias as _kb_alias
from typing import overload as _kb_overload

from kernbind import _hints as _kb
"""
_ANY = "_kb.Any"


class _Parameter(NamedTuple):
    name: str | None  # The name in Python; None if Python cannot spell it.
    hint: str
    is_optional: bool
    is_stream: bool = False


def docstring(text: str) -> str:
    def escaped(character: str) -> str:
        is_plain = character == "\n" or (character.isprintable() and character != "\\")
        return character if is_plain else character.encode("unicode_escape").decode()

    text = text.encode(errors="replace").decode()  # A docstring may hold no lone surrogate.
    body = "".join(map(escaped, text.strip().expandtabs(4))).replace('"', '\\"')
    body = re.sub(r"(?m)^#", r"\\x23", body)  # Tools may read such a line as a directive.
    return f'"""{body}\n"""' if "\n" in body else f'"""{body}"""'


def _python_name(name: str | None) -> str | None:
    if not name or not name.isidentifier() or name.startswith(("_kb", "__")):
        return None
    name = c_types.python_spelling(name)
    return f"{name}_" if keyword.iskeyword(name) else name


def _class(heading: str, doc: str | None, lines: Iterable[str]) -> str:
    body = "\n".join([docstring(doc)] if doc else []) + "".join(f"\n{line}" for line in lines)
    return f"class {heading}:\n" + textwrap.indent(body.strip() or "...", "    ")


def _method(name: str, parameters: list[_Parameter], named: list[_Parameter], result: str) -> str:
    """Returns the `def` line of a method. The parameters in `named` are keyword-only."""
    taken = [p.name for p in parameters + named]
    parameters, named = (  # Two C names may normalize to the same Python name.
        [p._replace(name=None) if taken.count(p.name) > 1 else p for p in group]
        for group in (parameters, named)
    )
    words = ["_kb_self" if "self" in taken else "self"]
    unnamed = max((i + 1 for i, p in enumerate(parameters) if not p.name), default=0)
    required = max((i + 1 for i, p in enumerate(parameters) if not p.is_optional), default=0)
    for i, p in enumerate(parameters):
        words.append(f"{p.name or f'_kb_{i + 1}'}: {p.hint}" + " = ..." * (i >= required))
    words.insert(unnamed + 1, "/")
    keywords = [f"{p.name}: {p.hint} = ..." for p in named if p.name]
    words += ["*", *keywords] if keywords else []
    return f"def {name}({', '.join(words)}) -> {result}:"


def _number_hint(dtype: str | None, integer: str, real: str, other: str) -> str:
    if not dtype:
        return _ANY
    return real if "float" in dtype else other if "complex" in dtype else integer


class Stub:
    """`text` is the stub, and `names` are the module's attributes."""

    def __init__(self, module: Module) -> None:
        self._module, self._native = module, module._kb_symbols.native
        self._classes: dict[object, str] = {}  # The stub class of each function, struct and enum.
        self._definitions: list[str] = []
        symbols = self._native.symbols()
        types = {name: module[f"::{name}"] for name, kind, _ in symbols if kind == "type"}
        for name, made in sorted(types.items(), key=lambda item: item[0] != item[1].__name__):
            is_own_name = name == _python_name(name) and name != "device"
            self._classes.setdefault(made, name if is_own_name else self._private(name))
        self._types = {made.__name__: self._classes[made] for made in types.values()}
        for made in dict.fromkeys(types.values()):
            self._definitions.append(self._type(made))

        # A name may omit its namespaces if that is unambiguous.
        short = {name.rpartition("::")[2] for name in module._kb_symbols.table}
        members = self._members(module, sorted({*module, *short} - {"device"}))
        self.names = list(members)
        lines = [line for name, line in members.items() if name not in self._types.values()]
        device = 'device: _kb.Text\n"""Where host arrays run: cpu or cuda:N."""'
        parts = [_PREAMBLE.rstrip(), f"__all__ = {self.names!r}", *self._definitions, *lines]
        self.text = "\n\n".join([*parts, device]) + "\n"

    def _private(self, name: str) -> str:
        made = "_kb_" + re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")
        while made in ("_kb_alias", "_kb_overload", *self._classes.values()):
            made += "_"
        return made

    def _members(self, scope: Namespace, names: Iterable[str]) -> dict[str, str]:
        members = {}
        for name in names:
            try:
                if spelled := _python_name(name):
                    members[spelled] = self._member(spelled, scope[name])
            except Error:  # The name is ambiguous.
                continue
        return members

    def _member(self, name: str, found: Any) -> str:
        if isinstance(found, Namespace):
            return _class(name, None, self._members(found, found).values())
        if isinstance(found, Variable):
            return f"{name}: _kb.Variable\n{docstring(found.__doc__ or '')}"
        if isinstance(found, Function):
            return f"{name}: {self._function(found)}\n{docstring(found.__doc__ or '')}"
        if isinstance(found, enum.Enum):
            return f"{name}: {self._classes[type(found)]}"
        if isinstance(found, int):  # An enumerator whose name Python's enums reserve.
            return f"{name}: int"
        return f"{name}: _kb_alias = {self._classes[found]}"

    def _type(self, made: Any) -> str:
        about = c_types.describe(self._native, made._kb_type)
        if about.kind == c_types.ENUM:
            lines = [f"{n} = {x:d}" for n, x in made.__members__.items() if n == _python_name(n)]
            lines = lines or ["_kb_none = 0"]  # mypy refuses a stub's enum that has no member.
            return _class(f"{self._classes[made]}(_kb.Enum)", None, lines)
        members = [
            _Parameter(_python_name(name), self._member_hint(address), is_optional=True)
            for name, (address, _) in made._kb_members.items()
        ]
        # Members are typed Any, since each holds whatever it was given until a call converts it.
        lines = [f"{m.name}: {_ANY}" for m in members if m.name and m.name != "dtype"]
        groups: list[list[_Parameter]] = [[], []]
        for name, member in zip(made._kb_members, members, strict=True):
            groups[name not in made._kb_positional].append(member)
        lines.insert(0, _method("__init__", groups[0], groups[1], "None") + " ...")
        statics = made._kb_statics()
        lines += self._members(statics, statics).values()
        return _class(f"{self._classes[made]}(_kb.Struct)", made.__doc__, lines)

    def _member_hint(self, address: int) -> str:
        about = c_types.describe(self._native, address)
        if about.kind != c_types.SCALAR:
            return _ANY
        integer = {"char": "_kb.Character"}.get(about.name, "_kb.Handle")
        return _number_hint(about.dtype, integer, "_kb.Real", "_kb.Number")

    def _value_hint(self, about: Description) -> str:
        kind, dtype, own = about["kind"], about["dtype"], self._types.get(about["base"])
        if kind == "struct":
            return f"{own} | _kb.Record" if own else _ANY
        if kind == "enum":
            return "_kb.Integer"
        if kind == "vector":
            other = " | _kb.Complex" if "Complex" in about["type"] else ""  # cuComplex
            return "_kb.Vector" + (" | _kb.Integer" if about["base"] == "dim3" else other)
        if kind != "scalar":
            return _ANY
        integer = "_kb.Character" if about["is_text"] else "_kb.Integer"
        integer = "_kb.Handle" if dtype == "uint64" else integer
        return _number_hint(dtype, integer, "_kb.Real", "_kb.Number")

    def _argument_hint(self, about: Description) -> str:
        if about["is_stream"]:
            return "_kb.Stream"
        if not about["is_pointer"]:
            return self._value_hint(about)
        if about["is_reference"]:
            hint, takes_one = "_kb.Reference", about["kind"] != "scalar" or not about["is_writable"]
        elif not about["kind"]:  # The type depends on a template parameter.
            return "_kb.Pointer | _kb.Struct | _kb.Record"
        else:
            is_bytes = about["kind"] == "void" or about["dtype"] in ("int8", "uint8")
            hint = "_kb.String" if is_bytes else "_kb.Pointer"
            takes_one = about["kind"] == "struct"
        return f"{hint} | {self._value_hint(about)}" if takes_one else hint

    def _result_hint(self, about: Description | None) -> str:
        if not about:
            return "None"
        if about["is_reference"] or not about["kind"]:
            return _ANY
        if about["is_pointer"] or about["is_stream"]:
            # The result may be None. Any allows that without making every caller test for it.
            return ("_kb.Text" if about["is_text"] else "_kb.pointer") + f" | {_ANY}"
        if about["kind"] == "scalar":
            integer = "bool" if about["dtype"] == "bool" else "int"
            return _number_hint(about["dtype"], integer, "float", "_kb.Complex")
        return "_kb.Tuple" if about["kind"] == "vector" else self._types.get(about["base"], _ANY)

    def _calls(self, overload: Description, result: str) -> Iterator[str]:
        if any("..." in p["type"] for p in overload["parameters"]):
            yield f"def __call__(self, /, *args: {_ANY}, **named: {_ANY}) -> {result}:"
            return
        parameters = [
            _Parameter(
                _python_name(p["name"]),
                self._argument_hint(p),
                bool(p["default"] or p["is_stream"]),
                p["is_stream"],
            )
            for p in overload["parameters"]
        ]
        yield _method("__call__", parameters, [], result)
        others = [p for p in parameters if not p.is_stream]
        if parameters[: len(others)] != others:  # Also allow omitting a stream that is not last.
            yield _method("__call__", others, [p for p in parameters if p.is_stream], result)

    def _function(self, function: Function) -> str:
        """Adds a class with a `__call__` for each overload. Returns the function's type hint."""
        overloads = [about for about in function._describe() if not about["refusal"]]
        kinds = {about["is_kernel"] for about in overloads}
        if len(kinds) != 1:
            return _ANY if kinds else "_kb.Function"
        if function.__name__ not in self._classes:
            name = self._classes[function.__name__] = self._private(function.__name__)
            # If the overloads' results differ, use Any: hints cannot tell which C++ would choose.
            results = {self._result_hint(about["result"]) for about in overloads}
            result = results.pop() if len(results) == 1 else _ANY
            calls = {
                call: f"{about['signature']}\n\n{about['doc'] or ''}"
                for about in overloads
                for call in self._calls(about, result)
            }
            mark = "@_kb_overload\n" if len(calls) > 1 else ""
            lines = [
                f"{mark}{c}\n{textwrap.indent(docstring(d), '    ')}" for c, d in calls.items()
            ]
            base = "" if True in kinds else "(_kb.Function)"
            self._definitions.append(_class(name + base, None, lines))
        name = self._classes[function.__name__]
        return f"_kb.Kernel[{name}]" if True in kinds else name
