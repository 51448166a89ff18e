"""Pickles modules. A pickle holds the source, so another machine needs no access to the files."""

import collections
import os
from typing import Any

from kernbind import _core
from kernbind._base.errors import issue_warnings
from kernbind._base.locks import fork_safe_lock
from kernbind._core import Function, NativeModule

_CACHE_SIZE = 16

# A pool worker unpickles the same module for each task, so reuse those with no writable variables.
_recent: collections.OrderedDict[object, NativeModule] = collections.OrderedDict()
_lock = fork_safe_lock()


def unpickle_native(data: bytes) -> NativeModule:
    key = data, os.environ.get("KERNBIND_DEVICE"), os.environ.get("KERNBIND_CHECK")
    with _lock:
        found = _recent.pop(key, None)
    try:
        found = found or _core.restore(data)
    finally:
        issue_warnings(stacklevel=2)
    with _lock:
        if not found.has_state:
            _recent[key] = found
        if len(_recent) > _CACHE_SIZE:
            _recent.popitem(last=False)
    return found


def unpickle_function(native: NativeModule, spelling: str) -> Function:
    return native.find(spelling)


def saved(native: NativeModule) -> bytes:
    try:
        return native.save()
    finally:
        issue_warnings(stacklevel=3)


def reduce_native(native: NativeModule) -> tuple[Any, ...]:
    return unpickle_native, (saved(native),)
