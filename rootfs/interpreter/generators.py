"""Every restored VM starts with the same state in each random generator. This replaces it."""

import ctypes
import functools
import gc
import os
import random
import sys
from collections.abc import Callable

SEED_SIZE = 32
TWISTER_SIZE = 624 * 4


def _numpy_reseeder() -> Callable[[], None]:
    """numpy's own `seed` would touch a hundred pages on every call, whether it uses numpy or not.

    Any 624 random words are a state of the Mersenne Twister, and they start numpy's struct.
    """
    numpy_random = sys.modules["numpy.random"]
    twister = numpy_random.get_bit_generator()
    if type(twister) is not numpy_random.MT19937:
        return lambda: numpy_random.seed()
    words = (ctypes.c_char * TWISTER_SIZE).from_address(twister.ctypes.state_address)

    def reseed() -> None:
        words.raw = os.urandom(TWISTER_SIZE)

    return reseed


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
    if "numpy.random" in sys.modules:
        reseeders.append(_numpy_reseeder())
    if "_ssl" in sys.modules:
        reseeders.append(_reseed_openssl)
    if "multiprocessing.process" in sys.modules:
        reseeders.append(_replace_authkey)
    return reseeders
