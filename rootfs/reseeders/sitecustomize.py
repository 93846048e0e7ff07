"""Makes any Python in a sandbox reseed after a fork, and then gives way to its own sitecustomize.

Pythons of every age find this file, so it keeps to syntax that they all know.
"""

import os
import sys

_here = os.path.dirname(__file__)
if _here.endswith(".zip"):
    _here = os.path.realpath(_here)

# We are found through PYTHONPATH, or through a link in the place of the standard library's archive.
sys.path[:] = [each for each in sys.path if each != _here]
for _each in sys.path:
    if _each.endswith(".zip") and os.path.islink(_each) and os.path.realpath(_each) == _here:
        sys.path_importer_cache[_each] = None

# A program that embeds Python, and keeps the signals to itself, has not loaded `_signal`.
if sys.hexversion >= 0x03080000 and "_signal" in sys.modules:
    sys.path.insert(0, os.path.dirname(_here))
    try:
        __import__("_mayfly.forks").forks.follow()
    except (ImportError, ValueError):
        pass  # It was built without mmap, or this is a subinterpreter.
    finally:
        sys.path_importer_cache.pop(sys.path.pop(0), None)

# Python 2 would clear our globals as soon as nothing held the module.
_this = sys.modules.pop(__name__)
# `site` expects the ImportError if there is no other.
__import__(__name__)
