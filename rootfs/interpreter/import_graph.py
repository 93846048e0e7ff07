"""Records what each module imports, or looks for in vain, while it loads.

This is imported before all that it records, so it imports only built-in modules.
"""

import builtins
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

bootstrap: "Any" = sys.modules["_frozen_importlib"]

# A session's tracebacks find their lines in linecache.
NEVER_DROPPED = ("__mp_main__", "_mayfly", "linecache")


def loaded_since(at_start: set[str]) -> list[str]:
    """The modules that are there only because of mayfly, and that it can do without."""
    return [
        name
        for name in sys.modules
        if name not in at_start and name.partition(".")[0] not in NEVER_DROPPED
    ]


def forget_since(at_start: set[str]) -> None:
    """Lets the code import its own `token.py`, say. Our modules keep what they have imported."""
    for name in loaded_since(at_start):
        del sys.modules[name]


def absolute_name(name: str, namespace: "Any", level: int) -> str:
    """For the arguments of `__import__`, which is left to complain of any that are wrong."""
    package = namespace.get("__package__") if isinstance(namespace, dict) else None
    base = str(package or "").rsplit(".", level - 1)[0]
    return f"{base}.{name}" if name else base


class ImportGraph:
    """Records from when it is made until `stop`."""

    def __init__(self, at_start: set[str]) -> None:
        """`at_start` has the modules that any python3 loads before its script."""
        self.at_start = at_start
        self.needs: dict[str, set[str]] = {}
        self._loading: list[str] = []
        self._import = builtins.__import__
        self._find_and_load = bootstrap._find_and_load
        vars(builtins)["__import__"] = self._record_statement
        bootstrap._find_and_load = self._record_load
        sys.meta_path.insert(0, self)

    def stop(self) -> None:
        sys.meta_path.remove(self)
        bootstrap._find_and_load = self._find_and_load
        # A preloaded module may have put a hook of its own on top.
        if builtins.__import__ == self._record_statement:
            builtins.__import__ = self._import

    def _note(self, name: str) -> None:
        if self._loading:
            self.needs.setdefault(self._loading[-1], set()).add(name)

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> None:
        """Sees what `importlib.util.find_spec` is asked for."""
        self._note(name)

    def _record_load(self, name: str, *rest: "Any", **options: "Any") -> "Any":
        self._note(name)
        self._loading.append(name)
        try:
            return self._find_and_load(name, *rest, **options)
        finally:
            self._loading.pop()

    def _record_statement(
        self,
        name: str,
        globals: "Any" = None,
        locals: "Any" = None,
        fromlist: "Any" = (),
        level: int = 0,
    ) -> "Any":
        whole = absolute_name(name, globals, level) if level else name
        for each in (whole, *(f"{whole}.{member}" for member in fromlist or ())):
            self._note(each)
        return self._import(name, globals, locals, fromlist, level)
