"""Every restored VM starts with the same state in each random generator. This replaces it."""

import functools
import gc
import os
import random
import sys
from collections.abc import Callable

SEED_SIZE = 32


def _reseed_numpy() -> None:
    sys.modules["numpy.random"].seed(memoryview(os.urandom(SEED_SIZE)).cast("I"))


def _reseed_openssl() -> None:
    sys.modules["_ssl"].RAND_add(os.urandom(SEED_SIZE), SEED_SIZE)


def _replace_authkey() -> None:
    sys.modules["multiprocessing.process"].current_process().authkey = os.urandom(SEED_SIZE)


def find_reseeders() -> list[Callable[[], None]]:
    """A call for each generator that is loaded now."""
    # These include the `random` module's own, which uuid draws on too, and tempfile's.
    reseeders: list[Callable[[], None]] = [
        functools.partial(random.Random.seed, each)
        for each in gc.get_objects()
        if issubclass(type(each), random.Random) and not isinstance(each, random.SystemRandom)
    ]
    by_module = {
        "numpy.random": _reseed_numpy,
        "_ssl": _reseed_openssl,
        "multiprocessing.process": _replace_authkey,
    }
    return reseeders + [reseed for name, reseed in by_module.items() if name in sys.modules]
