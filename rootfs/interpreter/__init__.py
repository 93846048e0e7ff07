"""Runs a script as `python3 file.py` would, or a session's cells, and reports their results.

It also reseeds every Python in a sandbox after a fork.

In the guest this package is `_mayfly`. What a new interpreter imports from here uses little beyond
built-in modules, so that it starts quickly and a script's own `json.py` is still found first.
"""
