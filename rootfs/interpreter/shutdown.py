"""Ends the warm interpreter with all that a script can notice of Python's own shutdown.

That would also free every preloaded module and then the address space, which touches more pages
than most scripts do.
"""

import _thread
import atexit
import contextlib
import ctypes
import gc
import io
import os
import sys
import threading
import weakref
from types import FunctionType
from typing import NoReturn

from . import channel

BUFFERED_FILES = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
FLUSH_FAILED = 120

_workspace = os.path.join(os.getcwd(), "")
_flush_c_streams = ctypes.CDLL(None).fflush
_preloaded_modules = 0


def spare_loaded_modules() -> None:
    global _preloaded_modules
    _preloaded_modules = len(sys.modules)


def _flush_open_files() -> None:
    # The collector may close a file before the buffer on top of it.
    for each in gc.get_objects():
        if issubclass(type(each), BUFFERED_FILES):
            with contextlib.suppress(Exception):
                each.flush()


def _own_modules() -> list[str]:
    """The script, and what it imported from the workspace."""
    names = ["__main__"]
    newest_first = reversed(sys.modules.items())
    for _ in range(len(sys.modules) - _preloaded_modules):
        name, module = next(newest_first)
        if type(module) is type(sys) and str(vars(module).get("__file__")).startswith(_workspace):
            names.append(name)
    return names


def _let_go_of(name: str) -> weakref.ref[FunctionType]:
    """Returns a way back to the module's globals that does not keep them alive."""
    namespace = getattr(sys.modules.pop(name, None), "__dict__", {})
    namespace["__anchor__"] = anchor = FunctionType(_let_go_of.__code__, namespace)
    return weakref.ref(anchor)


def _finalize_own_objects() -> None:
    """As in Python, finalizers see their globals whole, unless something else holds on to those."""
    sys.modules.pop("__mp_main__", None)
    anchors = [_let_go_of(name) for name in _own_modules()]
    # Collecting the oldest generation also empties free lists all over the heap, and a short script
    # has put nothing there.
    gc.collect(2 if gc.get_objects(2) else 1)
    if survivors := [anchor for each in anchors if (anchor := each())]:
        for anchor in survivors:
            namespace = anchor.__globals__
            for name in reversed(list(namespace)):
                if not name.startswith("__") and not callable(namespace.get(name)):
                    namespace[name] = None
        gc.collect()


def _flush_standard_streams() -> bool:
    try:
        for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
            if stream is not None and not getattr(stream, "closed", False):
                stream.flush()
    except Exception:
        return False
    return True


def exit_quickly(code: int) -> NoReturn:
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    # Only Python can stop daemon threads, and it has its own words for a flush that fails.
    if _thread._count() > 0 or not channel.is_ours() or not _flush_standard_streams():
        sys.exit(code)
    _flush_open_files()
    _finalize_own_objects()
    if not _flush_standard_streams():
        code = FLUSH_FAILED
    _flush_c_streams(None)
    os.closerange(0, 3)
    channel.send(channel.EXIT, bytes([code]))
    try:
        channel.receive()
    finally:
        os._exit(code)
