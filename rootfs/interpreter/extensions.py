"""Loads a package's compiled module for a second time, as if for the first.

Such a module keeps its state in its library, and the loader hands out the same library again for
the same path or the same file.
"""

import ctypes
import os
import sys
import sysconfig
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

PYBIND11_REGISTRY = "__pybind11_internals"
PYBIND11_MODULES = "__pybind11_module_cache"


def _state_of_extensions() -> dict[str, Any]:
    api = ctypes.pythonapi
    interpreter = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyInterpreterState_Get", api))()
    get = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(("PyInterpreterState_GetDict", api))
    state: dict[str, Any] = ctypes.cast(get(interpreter), ctypes.py_object).value
    return state


class Extensions:
    """An import hook, for those that are loaded when it is made. Python's own need none."""

    def __init__(self) -> None:
        self._inodes: dict[str, int] = {}
        own = os.path.join(sysconfig.get_path("platstdlib"), "lib-dynload", "")
        for module in list(sys.modules.values()):
            loader = vars(module).get("__loader__") if type(module) is ModuleType else None
            if isinstance(loader, ExtensionFileLoader) and not loader.path.startswith(own):
                self._inodes[loader.path] = os.stat(loader.path).st_ino
        # pybind11 refuses to register a type twice, so the new copies need a new registry.
        state = _state_of_extensions()
        self._registries = {k: v for k, v in state.items() if str(k).startswith(PYBIND11_REGISTRY)}
        self._names: set[str] = set()
        self._copies = 0

    def load_anew(self, name: str, module: object) -> None:
        """The module has been removed from sys.modules."""
        if type(module) is ModuleType and vars(module).get("__file__") in self._inodes:
            if not self._names:
                # After our other hooks, which pass their questions on.
                sys.meta_path.insert(sys.meta_path.index(PathFinder), self)
            self._names.add(name)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in self._names else None
        if spec and spec.origin in self._inodes:
            vars(spec.loader)["create_module"] = self._create_module
        return spec

    def _create_module(self, spec: Any) -> Any:
        del spec.loader.create_module
        path = spec.origin
        with open(path, "rb") as file, open(os.memfd_create("copy"), "wb") as copy:
            content = file.read()
            if PYBIND11_REGISTRY.encode() in content:
                self._make_pybind11_forget(spec.name)
            # A file that replaced the old one stays where it is, to find the libraries beside it.
            folder, name = os.path.split(path)
            if os.fstat(file.fileno()).st_ino == self._inodes[path]:
                copy.write(content)
                copy.flush()
                folder, name = "/proc/self/fd", str(copy.fileno())
            self._copies += 1
            spec.origin = f"{folder}/{'/' * self._copies}{name}"
            try:
                module = spec.loader.create_module(spec)
            finally:
                spec.origin = path
        module.__file__ = path
        return module

    def _make_pybind11_forget(self, name: str) -> None:
        state = _state_of_extensions()
        state.get(PYBIND11_MODULES, {}).pop(name, None)
        for key, registry in self._registries.items():
            if state.get(key) is registry:
                del state[key]
