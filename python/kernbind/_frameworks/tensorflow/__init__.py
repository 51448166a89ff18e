"""Ops in TensorFlow. A call starts in call.py."""
