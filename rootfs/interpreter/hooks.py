"""Acts on a module as soon as it has been imported, before its importer can use it."""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_actions: "dict[str, Callable[[Any], None]]" = {}


class _Finder:
    @staticmethod
    def find_spec(name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name not in _actions:
            return None
        for finder in sys.meta_path[sys.meta_path.index(_Finder) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                # Python's loaders of files are made for one module. Others may serve many.
                if type(spec.loader).__module__ == "_frozen_importlib_external":
                    _act_after(spec.loader, _actions[name])
                return spec
        return None


def _act_after(loader: "Any", action: "Callable[[Any], None]") -> None:
    def exec_module(module: "Any") -> None:
        del loader.exec_module
        loader.exec_module(module)
        _try(action, module)

    loader.exec_module = exec_module


def _try(action: "Callable[[Any], None]", module: "Any") -> None:
    try:
        action(module)
    except AttributeError:
        return  # It is a module of the code's own, such as a `random.py`.


def after_import(name: str, action: "Callable[[Any], None]") -> None:
    if not _actions:
        sys.meta_path.insert(0, _Finder)
    _actions[name] = action
    if name in sys.modules:
        _try(action, sys.modules[name])
