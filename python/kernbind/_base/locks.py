"""Locks that are unlocked in a forked child, even if another thread held them at the fork."""

import os
import threading
from contextlib import AbstractContextManager


def fork_safe_lock() -> AbstractContextManager[bool]:
    """Returns a reentrant lock. It is never freed, so make one only at import."""
    lock = threading.RLock()
    os.register_at_fork(after_in_child=lock._at_fork_reinit)  # type: ignore[attr-defined]
    return lock
