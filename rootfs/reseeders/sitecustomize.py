"""Loaded into a Python server before its snapshot, so that its forks do not share random numbers.

mayfly-guest sends the signal before the first request.
"""

import os
import runpy
import signal

_generators = runpy.run_path(os.path.join(os.path.dirname(__file__), "../_mayfly/generators.py"))


def _reseed(*_: object) -> None:
    _generators["reseed_everything"]([])


signal.signal(signal.SIGURG, _reseed)
