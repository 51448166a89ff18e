"""Locks that a forked child finds open, though another thread of its parent held them."""

import os
import threading
from contextlib import AbstractContextManager


def lasting_lock() -> AbstractContextManager[bool]:
    """Reentrant, and never freed."""
    lock = threading.RLock()
    os.register_at_fork(after_in_child=lock._at_fork_reinit)  # type: ignore[attr-defined]
    return lock
