import os
import time

import pytest


def pytest_runtest_setup(item):
    """CI has a time limit, which a slow machine would pass. What is left out is listed."""
    deadline = float(os.environ.get("MAYFLY_TEST_LONG_UNTIL", "inf"))
    if item.get_closest_marker("long") and time.time() > deadline:
        pytest.skip(f"{item.nodeid} is long, and MAYFLY_TEST_LONG_UNTIL has passed")
