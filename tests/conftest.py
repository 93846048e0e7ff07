import os
import time

import pytest


def pytest_runtest_setup(item):
    """CI has a time limit, which a slow machine would pass. What is left out is listed."""
    deadline = float(os.environ.get("MAYFLY_TEST_LONG_UNTIL", "inf"))
    if item.get_closest_marker("long") and time.time() > deadline:
        pytest.skip("this machine is too slow to run the long tests before MAYFLY_TEST_LONG_UNTIL")
