"""Reseeds this process when its sandbox has been forked.

mayfly-guest finds our page, counts the fork there and sends the signal that the page names. The
other side of this is rootfs/guest/reseeding.cc. Every Python in a sandbox loads this file, so it
imports little, and runs under Python 3.8.
"""

import os
import sys

from . import generators

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MAGIC = b"mayfly01"
SIGNAL, FORKS, BEGUN, DONE, HAS_DRAWN = range(2, 7)

# Set for a server that is about to be parked.
PARKED = "MAYFLY_PARKED"

_signal: "Any" = sys.modules["_signal"]
_set_handler = _signal.signal
_get_handler = _signal.getsignal
_pause = _signal.pause
_page: "Any" = None


def _map_page() -> "Any":
    """Nothing else maps memory for writing alone, so it stands out in /proc/PID/maps."""
    was_loaded = "mmap" in sys.modules
    import mmap

    if not was_loaded:
        del sys.modules["mmap"]
    page = mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE, mmap.PROT_WRITE)
    page.write(MAGIC)
    return memoryview(page).cast("I")


def catch_up(*_: object) -> None:
    """Does nothing unless there has been a fork since the last call."""
    if (forks := _page[FORKS]) == _page[BEGUN]:
        return
    _page[BEGUN] = forks
    try:
        if generators.have_been_used():
            _page[HAS_DRAWN] = 1
        generators.reseed()
    finally:
        _page[DONE] = forks


def _take_a_free_signal() -> None:
    # SIGURG comes first since it is harmless without a handler.
    for number in (_signal.SIGURG, *range(_signal.SIGRTMAX - 1, _signal.SIGRTMIN, -1)):
        if _get_handler(number) in (_signal.SIG_DFL, catch_up):
            _set_handler(number, catch_up)
            _page[SIGNAL] = number
            return
    _page[SIGNAL] = 0
    _page[HAS_DRAWN] = 1


def signal(number: int, handler: "Any", /) -> "Any":
    """Sets the action for a signal, and returns the one that it had."""
    previous = _set_handler(number, handler)
    if previous is not catch_up:
        return previous
    _take_a_free_signal()
    return _signal.SIG_DFL


def getsignal(number: int, /) -> "Any":
    """Returns the action for a signal."""
    handler = _get_handler(number)
    return _signal.SIG_DFL if handler is catch_up else handler


def pause() -> None:
    """Waits until a signal arrives."""
    done = None
    while done != _page[DONE]:
        done = _page[DONE]
        _pause()


def follow() -> None:
    """Any signal that the program wants is its own, and ours does not end its `pause`."""
    global _page
    if _page is not None:
        return
    _page = _map_page()
    _take_a_free_signal()
    _signal.signal, _signal.getsignal, _signal.pause = signal, getsignal, pause
    if hasattr(loaded := sys.modules.get("signal"), "pause"):
        vars(loaded)["pause"] = pause
    if PARKED in os.environ:
        generators.notice_use()
    generators.track()
