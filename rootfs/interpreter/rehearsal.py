"""Does what scripts commonly do, once before the snapshot and once in a VM restored from it.

The first time puts the imports, caches and specialized bytecode behind it in the snapshot. It may
leave no trace that a script could see: no file, figure, option or warning. The second time shows
the agent which pages such scripts touch.
"""

import contextlib
import gc
import linecache
import os
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator

from . import formats, plots, script

SCRIPT = b"import sys\nfor n in [1, 2.5]:\n    print(f'{n}', file=sys.stderr)\n{'a': n}\n"

# A warning that is ignored does not count as shown.
IGNORE_ALL = ("ignore", None, Warning, None, 0)

Step = Callable[[], Iterator[object]]


def _rehearse_python() -> None:
    script.compile_script(SCRIPT, "rehearsal")
    script.new_main_module("rehearsal")
    formats.formats_of({"a": 1})
    for encoding in ("ascii", "cp1252", "idna", "latin-1", "utf-8-sig", "utf-16"):
        "a".encode(encoding)
    try:
        formats.METHODS["absent"]
    except KeyError:
        traceback.format_exc()
    linecache.clearcache()


def _steps() -> list[Step]:
    """Those for the libraries that the template has preloaded."""
    steps: list[Step] = []
    if "pandas" in sys.modules:
        from . import rehearsed_tables

        steps += rehearsed_tables.STEPS
    if plots.PYPLOT in sys.modules:
        from . import rehearsed_charts

        steps += rehearsed_charts.STEPS
    return steps


def _run(step: Step, send: Callable[[object], object]) -> None:
    """Treats the step's first value as a script's result, and the others as if it printed them."""
    values = step()
    try:
        send(next(values, None))
        for value in values:
            repr(value)
    finally:
        # The next step uses the same memory then, as a script of its own would.
        plots.close_figures()
        gc.collect()


def _format(value: object) -> object:
    return plots.render(value) if hasattr(value, "savefig") else formats.formats_of(value)


@contextlib.contextmanager
def _without_files_or_warnings() -> Iterator[None]:
    workspace, folder = os.getcwd(), f"{script.OUR_FOLDER}/rehearsal"
    os.mkdir(folder)
    os.chdir(folder)
    # `catch_warnings` would also undo the filters that modules add as they are imported.
    warnings.filters.insert(0, IGNORE_ALL)  # type: ignore[attr-defined]
    yield
    warnings.filters.remove(IGNORE_ALL)  # type: ignore[attr-defined]
    for name in os.listdir():
        os.unlink(name)
    os.chdir(workspace)
    os.rmdir(folder)


def _forget_first_uses() -> None:
    # The first date on an axis fixes the epoch, which a script may want to set.
    if dates := sys.modules.get("matplotlib.dates"):
        vars(dates)["_epoch"] = None
    # pandas has to import its backend again, in case matplotlib has been replaced by then.
    getattr(sys.modules.get("pandas.plotting._core"), "_backends", {}).clear()


def rehearse() -> None:
    _rehearse_python()
    # This keeps the collections between the steps short.
    gc.freeze()
    with _without_files_or_warnings():
        for step in _steps():
            # A template may have versions of the libraries that cannot do a step.
            with contextlib.suppress(Exception):
                _run(step, _format)
    gc.unfreeze()
    _forget_first_uses()


def replay() -> None:
    """Runs as a call's code, in a VM that is then thrown away. Failures go to stderr."""
    for name in sys.modules.keys() & {"numpy", "pandas", plots.PYPLOT}:
        __import__(name)
    for step in _steps():
        try:
            _run(step, script.send_value)
        except Exception:
            traceback.print_exc()
