"""`kb.load`, and the module that it returns."""
