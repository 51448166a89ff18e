"""Ops in JAX. A call starts in call.py."""
