"""Makes the code's first import of a preloaded module find what a new python3 would.

A preloaded module is unclaimed until the code imports it, or imports something that needs it. That
is when python3 would have searched for it and read it. If the search would end elsewhere by then,
or the file has changed, the module is dropped with what was built on it, and Python imports them
as usual.

Sets of modules are integers with a bit for each, since a set of objects touches a page for each.
"""

import builtins
import os
import sys
import threading
from collections.abc import Iterator
from importlib.machinery import PathFinder
from typing import Any

from . import extensions, import_graph, installed


def _origin_of(name: str) -> str | None:
    """Where sys.path has a top-level module. A namespace package is in no one place."""
    spec = PathFinder.find_spec(name)
    return (spec.origin or "") if spec else None


def _is_on_the_path(name: str) -> bool:
    frozen = import_graph.bootstrap.FrozenImporter
    return "." not in name and name not in sys.builtin_module_names and not frozen.find_spec(name)


class Preloaded:
    def __init__(self, graph: import_graph.ImportGraph) -> None:
        self._names = import_graph.loaded_since(graph.at_start)
        self._modules = [sys.modules[name] for name in self._names]
        self._bits = {name: 1 << index for index, name in enumerate(self._names)}
        self._closures = self._close(graph.needs)
        self._unclaimed = (1 << len(self._names)) - 1
        self._dropped = 0

        # For each name that was searched for, the modules that hang on the answer.
        self._searches = {name: bit for name, bit in self._bits.items() if _is_on_the_path(name)}
        for seeker, bit in self._bits.items():
            for name in graph.needs.get(seeker, ()):
                if name not in sys.modules and _is_on_the_path(name):
                    self._searches[name] = self._searches.get(name, 0) | bit
        self._origins = {name: _origin_of(name) for name in self._searches}
        self._path = list(sys.path)

        self._extensions = extensions.Extensions()
        self._installed = installed.Installed()
        self._lock = threading.RLock()

    def _close(self, needs: dict[str, set[str]]) -> dict[str, int]:
        """For each module, all that importing it loads."""
        edges = {
            name: [
                each
                for each in (*needs.get(name, ()), name.rpartition(".")[0])
                if each in self._bits
            ]
            for name in self._names
        }
        closures, before = dict(self._bits), None
        while closures != before:
            before = dict(closures)
            for name, needed in edges.items():
                for each in needed:
                    closures[name] |= closures[each]
        return closures

    def _members(self, modules: int) -> Iterator[tuple[str, object]]:
        for index, digit in enumerate(reversed(f"{modules:b}")):
            if digit == "1":
                yield self._names[index], self._modules[index]

    def have_been_dropped(self) -> bool:
        return self._dropped != 0

    def are_outdated(self) -> bool:
        """For before the code starts, when a new interpreter can still take over."""
        return self._installed.would_start_differently() or (
            self._installed.may_have_changed() and self._stale_among(self._unclaimed) != 0
        )

    def _names_that_may_have_moved(self, has_disk_changed: bool) -> list[str]:
        if has_disk_changed or [each for each in sys.path if each in self._path] != self._path:
            return list(self._searches)
        names = []
        for entry in sys.path:
            if entry not in self._path and isinstance(entry, str):
                try:
                    names += [each.partition(".")[0] for each in os.listdir(entry or ".")]
                except NotADirectoryError:  # It is an archive.
                    return list(self._searches)
                except (OSError, ValueError):
                    continue
        return names

    def _stale_among(self, modules: int) -> int:
        has_disk_changed = self._installed.may_have_changed()
        stale = 0
        for name in self._names_that_may_have_moved(has_disk_changed):
            seekers = self._searches.get(name, 0) & modules
            if seekers and _origin_of(name) != self._origins[name]:
                stale |= seekers
        if has_disk_changed:
            for name, _ in self._members(modules):
                if self._installed.has_changed(name):
                    stale |= self._bits[name]
        # matplotlib reads its settings from the working folder, if they are there.
        if (matplotlib := self._bits.get("matplotlib", 0) & modules) and os.path.exists(
            "matplotlibrc"
        ):
            stale |= matplotlib
        return stale

    def _claim(self, name: str) -> None:
        if not self._bits.get(name, 0) & self._unclaimed:
            return
        with self._lock:
            wanted = self._closures[name] & self._unclaimed
            stale = self._stale_among(wanted) | self._dropped
            if stale & self._closures[name]:
                self._drop(
                    [each for each, _ in self._members(wanted) if self._closures[each] & stale]
                )
            else:
                self._unclaimed &= ~wanted

    def _drop(self, names: list[str]) -> None:
        """Each goes with its submodules."""
        prefixes = tuple(f"{each}." for each in names)
        for name, module in self._members(self._unclaimed):
            if not f"{name}.".startswith(prefixes):
                continue
            self._unclaimed &= ~self._bits[name]
            self._dropped |= self._bits[name]
            if sys.modules.get(name) is module:
                del sys.modules[name]
                self._extensions.load_anew(name, module)
                parent, _, child = name.rpartition(".")
                members = getattr(sys.modules.get(parent), "__dict__", {})
                if not f"{parent}.".startswith(prefixes) and members.get(child) is module:
                    del members[child]

    def _claim_statement(self, name: str, fromlist: tuple[str, ...]) -> None:
        end = 0
        while (end := name.find(".", end + 1)) > 0:
            self._claim(name[:end])
        self._claim(name)
        for member in fromlist:
            self._claim(f"{name}.{member}")

    def guard_imports(self) -> None:
        real_import, real_gcd_import = builtins.__import__, import_graph.bootstrap._gcd_import
        claim, absolute_name = self._claim_statement, import_graph.absolute_name
        seen: set[tuple[str, tuple[str, ...]]] = set()

        def __import__(
            name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
        ) -> Any:
            try:
                whole = absolute_name(name, globals, level) if level else name
                statement = (whole, tuple(fromlist) if fromlist else ())
                if type(whole) is str and statement not in seen:
                    claim(*statement)
                    seen.add(statement)
                return real_import(name, globals, locals, fromlist, level)
            except BaseException as error:
                error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
                raise

        def _gcd_import(name: str, package: str | None = None, level: int = 0) -> Any:
            """What importlib.import_module calls."""
            try:
                if type(name) is str:
                    claim(
                        absolute_name(name, {"__package__": package}, level) if level else name, ()
                    )
                return real_gcd_import(name, package, level)
            except BaseException as error:
                error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
                raise

        # A module's warning names its importer, which `warnings` finds by skipping such frames.
        for each in (__import__, _gcd_import):
            each.__code__ = each.__code__.replace(co_filename=f"{__file__} (importlib._bootstrap)")
        vars(builtins)["__import__"] = __import__
        import_graph.bootstrap._gcd_import = _gcd_import
