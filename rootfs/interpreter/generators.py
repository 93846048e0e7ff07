"""Every restored VM starts with the same state in each random generator. This replaces it."""

import contextlib
import functools
import gc
import os
import sys
from collections.abc import Callable
from typing import Any

SEED_SIZE = 32
TWISTER_SIZE = 624 * 4


def _instances_of(kind: type) -> list[Any]:
    """Those that the collector knows of, and has not frozen."""
    return [each for each in gc.get_objects() if issubclass(type(each), kind)]


def _numpy_reseeder() -> Callable[[], None]:
    """numpy's own `seed` would touch a hundred pages on every call, whether it uses numpy or not.

    Any 624 random words are a state of the Mersenne Twister, and they start numpy's struct.
    """
    import ctypes

    numpy_random = sys.modules["numpy.random"]
    twister = numpy_random.get_bit_generator()
    if type(twister) is not numpy_random.MT19937:
        return lambda: numpy_random.seed()
    words = (ctypes.c_char * TWISTER_SIZE).from_address(twister.ctypes.state_address)
    # A cell may give numpy another generator, and this one's memory has to stay.
    vars(words)["owner"] = twister

    def reseed() -> None:
        words.raw = os.urandom(TWISTER_SIZE)

    return reseed


def _reseed_openssl() -> None:
    sys.modules["_ssl"].RAND_add(os.urandom(SEED_SIZE), SEED_SIZE)


def _replace_authkey() -> None:
    sys.modules["multiprocessing.process"].current_process().authkey = os.urandom(SEED_SIZE)


def find_reseeders() -> list[Callable[[], None]]:
    """A call for each generator that is loaded now."""
    reseeders: list[Callable[[], None]] = []
    # The module may be a `random.py` of the script's own.
    if hasattr(random := sys.modules.get("random", sys), "SystemRandom"):
        # These include the module's own, which uuid draws on too, and tempfile's.
        reseeders += [
            functools.partial(random.Random.seed, each)
            for each in _instances_of(random.Random)
            if not isinstance(each, random.SystemRandom)
        ]
    if "numpy.random" in sys.modules:
        reseeders.append(_numpy_reseeder())
    if "_ssl" in sys.modules:
        reseeders.append(_reseed_openssl)
    if "multiprocessing.process" in sys.modules:
        reseeders.append(_replace_authkey)
    return reseeders


def _reseed_numpy_objects() -> None:
    numpy_random = sys.modules["numpy.random"]
    for each in _instances_of(numpy_random.BitGenerator):
        each.state = type(each)().state
    # This also drops the normal deviate that the global generator keeps for its next call.
    numpy_random.seed()


def reseed_everything(known: list[Callable[[], None]]) -> None:
    """For a session in a fork, whose cells may have imported and made more generators."""
    reseeders = known + find_reseeders()
    if "numpy.random" in sys.modules:
        reseeders.append(_reseed_numpy_objects)
    if "torch" in sys.modules:
        reseeders.append(lambda: sys.modules["torch"].seed())
    for reseed in reseeders:
        # One that a cell has broken must cost neither the others nor the session.
        with contextlib.suppress(Exception):
            reseed()
