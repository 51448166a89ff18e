"""Detects that a caller is about to modify a temporary copy of a variable, which has no effect.

In `v[...][0] = 5`, Python calls `v.__getitem__`, which returns a copy, and then assigns into that
copy. Reading the caller's bytecode is the only way to see this in advance for every type of value.
"""

import dis
import enum
import functools
import itertools
import types

_MUTATORS = "fill sort put partition resize setfield append extend insert remove reverse clear"
_VIEWS = "reshape ravel view squeeze transpose swapaxes"
# For each store instruction, how many operands lie above its target on the stack.
_STORES = {"STORE_ATTR": 0, "STORE_SUBSCR": 1, "STORE_SLICE": 2}


class Use(enum.Enum):
    OTHER = enum.auto()
    CHANGED = enum.auto()  # v[i][0] = x, v[i].a += x, v[i].fill(x)
    WRITTEN_BACK = enum.auto()  # v[i] += x


def _is_subscript(step: dis.Instruction) -> bool:
    return step.opname in ("BINARY_SUBSCR", "BINARY_SLICE") or step.argrepr == "[]"


def _is_changed(steps: list[dis.Instruction]) -> bool:
    """Whether `steps` modify the value on top of the stack, or a part or view of that value."""
    # `above` counts the stack entries above the value.
    above, resume_at, in_view_call = 0, 0, False
    for step, following in itertools.pairwise(steps):
        name = step.opname
        if step.offset < resume_at or name in ("NOP", "NOT_TAKEN", "EXTENDED_ARG"):
            continue
        effect = dis.stack_effect(step.opcode, step.arg, jump=False)
        copied = {"COPY": step.arg, "DUP_TOP": 1, "DUP_TOP_TWO": 2}.get(name)
        if _STORES.get(name) == above:
            return True
        if copied and copied > above + 1:  # The value is only an index into something else.
            return False
        if copied == above + 1:  # The start of an augmented assignment.
            return above > 0 or following.opname == "LOAD_ATTR"
        if not above and name in ("LOAD_ATTR", "LOAD_METHOD"):
            if effect and step.argval not in _VIEWS.split():  # A method call.
                return step.argval in _MUTATORS.split()
            above, in_view_call = effect, bool(effect)
            continue
        if name == "SWAP" and step.argval <= above:
            continue
        if name.startswith(("SWAP", "ROT_", "RETURN")) or (
            not above and not (name.startswith(("LOAD_", "PUSH_", "BUILD_")) and effect > 0)
        ):
            return False
        if name in ("JUMP_FORWARD", "FOR_ITER"):  # Skip an `else`, or a comprehension's body.
            resume_at = step.argval
        above += effect
        if above < 0 or not (above or in_view_call or _is_subscript(step) or "POP" in name):
            return False
        in_view_call = in_view_call and above > 0
    return False


@functools.lru_cache(maxsize=1024)
def _use_at(code: types.CodeType, offset: int) -> Use:
    steps = list(dis.get_instructions(code))
    at = sum(step.offset <= offset for step in steps) - 1
    if not _is_subscript(steps[at]):
        return Use.OTHER
    if steps[at - 1].opname in ("COPY", "DUP_TOP_TWO"):
        return Use.WRITTEN_BACK
    return Use.CHANGED if _is_changed(steps[at + 1 :]) else Use.OTHER


def use_of_item(caller: types.FrameType) -> Use:
    """Returns what `caller` will do with the result of the `__getitem__` that it is calling."""
    return _use_at(caller.f_code, caller.f_lasti)
