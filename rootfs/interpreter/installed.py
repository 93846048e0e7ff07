"""Tells whether a new interpreter would load other packages than this one has."""

import glob
import os
import site
import sys


def _times_of(paths: list[str]) -> list[int | None]:
    times: list[int | None] = []
    for path in paths:
        try:
            times.append(os.stat(path).st_ctime_ns)
        except OSError:
            times.append(None)
    return times


class Installed:
    """The packages as they are when this is made."""

    def __init__(self) -> None:
        user_folder = site.getusersitepackages()
        self._folders = [*site.getsitepackages(), user_folder]
        self._folder_times = _times_of(self._folders)
        self._path_files = self._find_path_files()
        # The user's folder joins sys.path only if it exists at the start.
        self._read = [user_folder, *self._path_files]
        for name, module in sys.modules.items():
            path = vars(module).get("__file__") if type(module) is type(sys) else None
            if "." not in name and path and path.startswith(tuple(self._folders)):
                self._read.append(path)
        self._read_times = _times_of(self._read)

    def have_changed(self) -> bool:
        # An installer always changes a folder, and looking no further saves many page faults.
        return _times_of(self._folders) != self._folder_times and (
            _times_of(self._read) != self._read_times or self._find_path_files() != self._path_files
        )

    def _find_path_files(self) -> set[str]:
        return {path for each in self._folders for path in glob.glob(f"{glob.escape(each)}/*.pth")}
