"""`Op.tune`: lists the candidates and draws the progress bar. The core times the candidates."""

import itertools
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from kernbind._base.c_types import unescaped
from kernbind._base.errors import ArgumentTypeError, issue_warnings
from kernbind._op import arguments
from kernbind._op.signature import Signature
from kernbind._runtime import convert

_BAR_WIDTH = 24


class Trial(NamedTuple):
    choice: dict[str, Any]
    ms: float | None
    rejection: str | None


class Tuning(NamedTuple):
    best: dict[str, Any]
    trials: list[Trial]  #: Empty if `best` came from the cache.


def _text(choice: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in choice.items())


class _Progress:
    """Draws a progress bar on stderr. If stderr is a file, the bar is drawn once, at the end."""

    def __init__(self, title: str, choices: list[dict[str, Any]]) -> None:
        self.title, self.choices = title, choices
        self.trials: list[Trial] = []
        self.is_live = sys.stderr is not None and (sys.stderr.isatty() or "IPython" in sys.modules)
        self.width = 0

    def show(self, line: str, keep: bool) -> None:
        if self.is_live:
            line, self.width = "\r" + line.ljust(self.width), 0 if keep else len(line)
        if sys.stderr is not None and (keep or self.is_live):
            print(line, end="\n" if keep else "", file=sys.stderr, flush=True)

    def __call__(self, index: int, ms: float, rejection: str | None) -> None:
        self.trials.append(Trial(self.choices[index], None if rejection else ms, rejection))
        if rejection:
            reason = rejection.partition("\n")[0]
            self.show(f"{self.title}: rejected {_text(self.choices[index])}: {reason}", keep=True)
        done, total = len(self.trials), len(self.choices)
        bar = "#" * (_BAR_WIDTH * done // total)
        line = f"tuning {self.title} [{bar:.<{_BAR_WIDTH}}] {done}/{total}"
        timed = [trial for trial in self.trials if trial.ms is not None]
        if timed:
            best = min(timed, key=lambda trial: trial.ms or 0)
            line += f", best {_text(best.choice)}: {best.ms:.4g} ms"
        self.show(line, keep=done == total)


def tune(op: Signature, args: Sequence[Any], named: Mapping[str, Any]) -> Tuning:
    is_argument = {x: x != "block" and unescaped(x, op._names) in op._names for x in named}
    values = op._in_order(args, {name: named[name] for name in named if is_argument[name]})
    inputs = [arguments.unwrapped(value) for value in values[: len(op._inputs)]]
    inputs = [x.detach() if convert.owner_of(x) == "torch" else x for x in inputs]
    inputs = [
        convert.bare_array(op.__name__, item.name, x) if isinstance(x, np.ndarray) else x
        for item, x in zip(op._inputs, inputs, strict=False)
    ]
    where, axes = f"{op.__name__}.tune()", {}
    for name, given in named.items():
        if is_argument[name]:
            continue
        if isinstance(given, (str, bytes, Mapping)) or not hasattr(given, "__iter__"):
            raise ArgumentTypeError(f"{where}: {name} needs a list of candidates, got {given!r}")
        axes[name] = list(given)
    if not axes:
        raise ArgumentTypeError(
            f"{where}: name what to try, as in block=[128, 256] or TILE=[16, 32]"
        )
    choices = [dict(zip(axes, row, strict=True)) for row in itertools.product(*axes.values())]
    candidates = [
        (
            arguments.option_text(where, "block", choice.get("block"), numbers=True),
            {name: value for name, value in choice.items() if name != "block"},
        )
        for choice in choices
    ]
    progress = _Progress(op.__name__, choices)
    arrays = arguments.lists_as_arrays(op, inputs)
    try:
        winner = op._tune(progress, candidates, *arrays, *values[len(op._inputs) :])
    finally:
        issue_warnings(stacklevel=3)
    return Tuning(choices[winner], progress.trials)
