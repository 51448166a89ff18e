"""Helpers that the tests import. Fixtures and hooks are in tests/conftest.py."""
