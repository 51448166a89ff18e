"""Ops: the parts that are the same in every framework."""
