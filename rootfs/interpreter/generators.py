"""Tells the random generators that the code seeded from the rest, and reseeds the rest.

Every VM that is restored from a snapshot has the same state in each generator. That is right only
where the code chose the state. Like forks.py, this is loaded into every Python.
"""

import _weakref
import os
import sys

from . import hooks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

SEED_SIZE = 32
MAX_SAVED_STATES = 1000

# What these modules draw as a server starts is no reason to start it anew. The official MCP SDK
# loads them all.
HARMLESS_DRAWERS = (
    "multiprocessing.process",  # Its key is replaced.
    "mcp.server.request_state",  # A retry may reach another fork, which needs the same key.
    "opentelemetry.context",  # Names in a private dictionary.
    "rich.style",  # Numbers for a terminal's links.
)

# Unlike os.urandom, this never counts as a use.
entropy = os.urandom


class Library:
    """The generators of one library."""

    def reseed(self) -> None:
        raise NotImplementedError

    def reseeder_for_calls(self) -> "Callable[[], None]":
        """Asked just before the warm interpreter's snapshot. Every call pays for what it does."""
        return self.reseed

    def has_been_used(self) -> bool:
        """Whether the process may hold numbers that it drew, or a seed that it chose."""
        return False


class SavedStates:
    """The latest states that the code took from unseeded generators.

    Libraries put such a state back after using a seed of their own, and that is not seeding.
    """

    def __init__(self) -> None:
        self._hashes: dict[int, None] = {}

    def add(self, state: object) -> None:
        self._hashes[hash(state)] = None
        if len(self._hashes) > MAX_SAVED_STATES:
            self._hashes.pop(next(iter(self._hashes)), None)

    def __contains__(self, state: object) -> bool:
        return hash(state) in self._hashes


def stand_in(wrapper: "Any", original: "Any") -> "Any":
    """As functools.wraps, which would take longer to import than all of this."""
    for name in ("__module__", "__name__", "__qualname__", "__doc__"):
        setattr(wrapper, name, getattr(original, name, ""))
    wrapper.__wrapped__ = original
    return wrapper


class _Random(Library):
    """Every random.Random, such as the module's own and tempfile's."""

    def __init__(self, random: "Any") -> None:
        self._base = random.Random.__base__
        self._unseeded: dict[int, Any] = {}
        self._has_let_go = False
        self._wrap_methods(random.Random)
        for name in ("seed", "getstate", "setstate"):
            setattr(random, name, getattr(random._inst, name))
        if _notices_use:
            _spare_from_harmless_draws(random)
        self._mark(random._inst, True)
        # The module reseeds its own generator in a child process.
        os.register_at_fork(after_in_child=lambda: self._mark(random._inst, True))

    def _wrap_methods(self, kind: "Any") -> None:
        real_seed, real_getstate, real_setstate = kind.seed, kind.getstate, kind.setstate
        saved = SavedStates()
        mark, unseeded = self._mark, self._unseeded

        def seed(self: "Any", a: "Any" = None, version: int = 2) -> None:
            real_seed(self, a, version)
            mark(self, a is None)

        def getstate(self: "Any") -> "Any":
            state = real_getstate(self)
            if id(self) in unseeded:
                saved.add(state[1])
            return state

        def setstate(self: "Any", state: "Any") -> None:
            real_setstate(self, state)
            mark(self, tuple(state[1]) in saved)

        kind.seed = stand_in(seed, real_seed)
        kind.getstate = stand_in(getstate, real_getstate)
        kind.setstate = stand_in(setstate, real_setstate)

    def _mark(self, generator: object, is_unseeded: bool) -> None:
        key = id(generator)

        def let_go(_: object = None) -> None:
            self._unseeded.pop(key, None)
            self._has_let_go = True

        if is_unseeded:
            self._unseeded[key] = _weakref.ref(generator, let_go)
        else:
            let_go()

    def _living(self) -> "list[Any]":
        return [each for ref in list(self._unseeded.values()) if (each := ref()) is not None]

    def reseed(self) -> None:
        for each in self._living():
            self._base.seed(each)
            each.gauss_next = None

    def has_been_used(self) -> bool:
        # Seeding leaves the first word at this value, and the first draw replaces every word.
        return self._has_let_go or any(
            self._base.getstate(each)[0] != 0x8000_0000 for each in self._living()
        )


class _OpenSsl(Library):
    def __init__(self, ssl: "Any") -> None:
        self._add = ssl.RAND_add
        if _notices_use:
            ssl.RAND_bytes = _Noticed(ssl.RAND_bytes)

    def reseed(self) -> None:
        self._add(entropy(SEED_SIZE), SEED_SIZE)


class _Multiprocessing(Library):
    def __init__(self, process: "Any") -> None:
        self._process = process
        self._main = process.current_process()
        self._key = self._main.authkey

    def reseed(self) -> None:
        # A key that other processes hold, or that the code chose, has to stay.
        is_alone = self._process.current_process() is self._main and not self._process._children
        if is_alone and self._main.authkey is self._key:
            self._main.authkey = entropy(SEED_SIZE)
            self._key = self._main.authkey


class _Torch(Library):
    """Its default generator, which remembers its seed. The others start from a constant."""

    def __init__(self, torch: "Any") -> None:
        self._generator = torch.default_generator
        self._drawn_seeds = {self._generator.initial_seed()}
        real_seed = torch.seed

        def seed() -> "Any":
            self._drawn_seeds.add(drawn := real_seed())
            return drawn

        torch.seed = torch.random.seed = stand_in(seed, real_seed)

    def reseed(self) -> None:
        if self._generator.initial_seed() in self._drawn_seeds:
            self._drawn_seeds.add(self._generator.seed())

    def has_been_used(self) -> bool:
        return True


_libraries: "dict[str, Library]" = {}
_is_tracking = False
_notices_use = False
_has_drawn_bytes = False


def _numpy(bit_generator: "Any") -> Library:
    from .numpy_generators import Numpy

    return Numpy(bit_generator)


def track() -> None:
    """Has to come before the code does."""
    global _is_tracking
    if _is_tracking:
        return
    _is_tracking = True

    def add(name: str, kind: "Callable[[Any], Library]") -> None:
        hooks.after_import(name, lambda module: _libraries.update({name: kind(module)}))

    add("random", _Random)
    add("ssl", _OpenSsl)
    add("multiprocessing.process", _Multiprocessing)
    add("torch", _Torch)
    add("numpy.random.bit_generator", _numpy)
    hooks.after_import("numpy.random", _track_numpy_global)


def _track_numpy_global(random: "Any") -> None:
    numpy: Any = _libraries.get("numpy.random.bit_generator")
    numpy.track_global(random)


def _is_harmless(caller: "Any") -> bool:
    while caller and caller.f_globals.get("__name__") == "uuid":
        caller = caller.f_back
    return bool(caller) and caller.f_globals.get("__name__") in HARMLESS_DRAWERS


def _spare_from_harmless_draws(random: "Any") -> None:
    """They go to the kernel, so that the module's generator still counts as unused."""
    real = random.getrandbits

    def getrandbits(k: int, /) -> "Any":
        if _is_harmless(sys._getframe(1)):
            return int.from_bytes(entropy(k // 8 + 1), "little") % (1 << k)
        return real(k)

    random.getrandbits = stand_in(getrandbits, real)


class _Noticed:
    """A source of random bytes. A function would turn into a method in a class that keeps it."""

    def __init__(self, draw: "Any") -> None:
        self._draw = draw

    def __call__(self, *arguments: "Any", **options: "Any") -> "Any":
        global _has_drawn_bytes
        if not _is_harmless(sys._getframe(1)):
            _has_drawn_bytes = True
        return self._draw(*arguments, **options)


def notice_use() -> None:
    """Makes `have_been_used` work. Has to come before `track`."""
    global _notices_use
    _notices_use = True
    for name in ("urandom", "getrandom"):
        if hasattr(os, name):
            setattr(os, name, _Noticed(getattr(os, name)))


def have_been_used() -> bool:
    try:
        return _notices_use and (
            _has_drawn_bytes or any(each.has_been_used() for each in _libraries.values())
        )
    except Exception:
        return True


def reseeders_for_calls() -> "list[Callable[[], None]]":
    return [each.reseeder_for_calls() for each in _libraries.values()]


def reseed() -> None:
    for library in list(_libraries.values()):
        try:
            library.reseed()
        except Exception:
            continue  # One that the code has broken must cost neither the others nor the program.
