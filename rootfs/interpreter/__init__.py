"""Runs a script as `python3 file.py` would, and reports its last expression and its plots.

In the guest this package is `_mayfly`. What a new interpreter imports from here uses little beyond
built-in modules, so that it starts quickly and a script's own `json.py` is still found first.
"""
