"""Runs cell after cell in one `__main__`, as a notebook does."""

import contextlib
import linecache
import os
import signal
import sys
import traceback
from collections.abc import Callable
from typing import NoReturn

from . import channel, forks, plots, script

MAX_ERROR_SIZE = 4096


class Session:
    def __init__(self) -> None:
        forks.follow()
        self._namespace = script.become_main([""], None)
        self._cells = 0
        self._is_running = False

    def serve(self) -> NoReturn:
        signal.signal(signal.SIGINT, self._on_interrupt)
        channel.send(channel.READY)
        while True:
            source = channel.receive()
            # An earlier cell may have blocked the signal.
            forks.catch_up()
            code, error = self._run(source.decode("utf-8-sig", errors="replace"))
            _tidy_streams()
            if not channel.is_ours():
                os._exit(code)
            channel.send(channel.EXIT, bytes([code]) + error)

    def _on_interrupt(self, *_: object) -> None:
        if self._is_running:
            channel.interrupt()

    def _run(self, source: str) -> tuple[int, bytes]:
        error = self._interruptibly(lambda: self._execute(source))
        # Figures are drawn even after an exception, but not once the time is up.
        if not isinstance(error, KeyboardInterrupt):
            error = self._interruptibly(plots.send_open_figures) or error
        with contextlib.suppress(Exception):
            plots.close_figures()
        if error is None:
            return 0, b""
        code = 1
        # The cell may have closed stderr, or put anything in its place.
        with contextlib.suppress(Exception):
            code = script.report(error)
        return code, _last_line_of(error) if code else b""

    def _interruptibly(self, work: Callable[[], None]) -> BaseException | None:
        try:
            try:
                self._is_running = True
                work()
            finally:
                self._is_running = False
        except BaseException as error:
            return error
        finally:
            # A cell's own handler lasts only as long as the cell.
            signal.signal(signal.SIGINT, self._on_interrupt)
        return None

    def _execute(self, source: str) -> None:
        channel.send(channel.READY)
        self._cells += 1
        name = f"<cell {self._cells}>"
        # Python's own lines end only at these, while `splitlines` knows of more.
        source = source.replace("\r\n", "\n").replace("\r", "\n")
        lines = [line + "\n" for line in source.split("\n")]
        linecache.cache[name] = (len(source), None, lines, name)
        statements, last_expression = script.compile_script(source, name)
        exec(statements, self._namespace)
        if last_expression:
            script.send_value(eval(last_expression, self._namespace))


def _last_line_of(error: BaseException) -> bytes:
    """The type and the message, without a syntax error's source or any notes."""
    summary = traceback.TracebackException(type(error), error, None, compact=True)
    summary.__notes__ = None
    text = list(summary.format_exception_only())[-1].strip()
    return text.encode(errors="replace")[:MAX_ERROR_SIZE].decode(errors="ignore").encode()


def _tidy_streams() -> None:
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        with contextlib.suppress(Exception):
            stream.flush()  # type: ignore[union-attr]
    # `exit()` closes stdin.
    if getattr(sys.stdin, "closed", False):
        sys.stdin = open(os.devnull)  # noqa: SIM115
