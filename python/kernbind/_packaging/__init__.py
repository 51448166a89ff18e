"""Builds the modules that users ship in their wheels."""
