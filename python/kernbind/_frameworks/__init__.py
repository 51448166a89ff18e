"""Ops in each framework. _op/adapters.py imports a framework's code at first use."""
