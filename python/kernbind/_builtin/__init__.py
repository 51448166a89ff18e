"""The ops behind `kb.ops`."""
