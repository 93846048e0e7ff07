"""Tells whether the files that this interpreter has loaded are still those on the disk."""

import ctypes
import glob
import os
import select
import site
import sys
from collections.abc import Iterable

WATCH_FD = 62

# From inotify.h: modified, moved, created or deleted. One event for each folder is enough.
ANY_CHANGE = 0x2 | 0x40 | 0x80 | 0x100 | 0x200 | 0x400 | 0x800
ONE_SHOT = 0x8000_0000

Stamp = tuple[int, int, int] | None


def _stamps_of(paths: Iterable[str]) -> list[Stamp]:
    stamps: list[Stamp] = []
    for path in paths:
        try:
            status = os.stat(path)
            stamps.append((status.st_ino, status.st_ctime_ns, status.st_size))
        except OSError:
            stamps.append(None)
    return stamps


def _matplotlib_files() -> list[str]:
    """Its settings, and its list of fonts, which people delete once they have installed one."""
    matplotlib = sys.modules["matplotlib"]
    settings = matplotlib.get_configdir()
    return [
        f"{matplotlib.get_data_path()}/matplotlibrc",
        f"{settings}/matplotlibrc",
        f"{settings}/stylelib",
        *glob.glob(f"{glob.escape(matplotlib.get_cachedir())}/fontlist-*"),
    ]


def _watch(folders: set[str]) -> bool:
    """Makes WATCH_FD readable at the first change in any of them. Returns whether it could."""
    libc = ctypes.CDLL(None)
    if (watch := libc.inotify_init1(os.O_CLOEXEC)) < 0:
        return False
    os.dup2(watch, WATCH_FD, inheritable=False)
    os.close(watch)
    mask = ctypes.c_uint32(ANY_CHANGE | ONE_SHOT)
    existing = filter(os.path.isdir, folders)
    return all(libc.inotify_add_watch(WATCH_FD, os.fsencode(each), mask) >= 0 for each in existing)


class Installed:
    """The files as they are when this is made."""

    def __init__(self) -> None:
        self._files: dict[str, list[str]] = {}
        for name, module in list(sys.modules.items()):
            if isinstance(module, type(sys)) and (path := vars(module).get("__file__")):
                self._files[name] = [os.path.realpath(path) if os.path.islink(path) else path]
        if "matplotlib" in self._files:
            self._files["matplotlib"] += _matplotlib_files()
        self._stamps = {name: _stamps_of(paths) for name, paths in self._files.items()}

        # The user's folder joins sys.path only if it exists at the start.
        user_folder = site.getusersitepackages()
        self._unwatched = ["/etc/localtime", *([] if user_folder in sys.path else [user_folder])]
        self._unwatched_stamps = _stamps_of(self._unwatched)
        self._site_folders = [*site.getsitepackages(), user_folder]
        self._start_files = self._find_start_files()

        ours = os.path.dirname(__file__)
        folders = {os.path.dirname(path) for paths in self._files.values() for path in paths}
        self._is_watched = _watch({*folders, *sys.path} - {ours})
        self._events = select.poll()
        self._events.register(WATCH_FD, select.POLLIN)

    def may_have_changed(self) -> bool:
        """One system call, where looking at every file would be a thousand."""
        return not self._is_watched or bool(self._events.poll(0))

    def has_changed(self, module: str) -> bool:
        return module in self._files and _stamps_of(self._files[module]) != self._stamps[module]

    def would_start_differently(self) -> bool:
        return _stamps_of(self._unwatched) != self._unwatched_stamps or (
            self.may_have_changed()
            and (
                self._find_start_files() != self._start_files
                or any(map(self.has_changed, self._files))
            )
        )

    def _find_start_files(self) -> dict[str, Stamp]:
        paths = [
            path
            for folder in self._site_folders
            for pattern in ("*.pth", "sitecustomize*", "usercustomize*")
            for path in glob.glob(f"{glob.escape(folder)}/{pattern}")
        ]
        return dict(zip(paths, _stamps_of(paths), strict=True))
