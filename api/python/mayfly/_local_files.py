"""This machine's side of an upload or a download, a piece at a time."""

import asyncio
import contextlib
import os
import secrets
import shutil
import stat
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import BinaryIO

LocalPath = str | os.PathLike[str]

PIECE_BYTES = 256 * 1024


class Upload:
    """An open file as a request's body. Unless it is a pipe, it can be sent again."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.is_repeatable = file.seekable()
        mode = os.fstat(file.fileno()).st_mode
        self.mode = mode & 0o777 if stat.S_ISREG(mode) else None

    def pieces(self) -> Iterator[bytes]:
        if self.is_repeatable:
            self._file.seek(0)
        while piece := self._file.read(PIECE_BYTES):
            yield piece

    async def async_pieces(self) -> AsyncIterator[bytes]:
        pieces = self.pieces()
        while piece := await asyncio.to_thread(next, pieces, b""):
            yield piece


@contextlib.contextmanager
def replacing(path: LocalPath) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only if the block ends well."""
    if os.path.exists(path) and not os.path.isfile(path):
        # A pipe or a device is written to, not replaced, and a folder fails here.
        with open(path, "wb") as file:
            yield file
        return
    target = Path(path).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".mayfly-{secrets.token_hex(8)}")
    try:
        with draft.open("xb") as file:
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(target, draft)
            yield file
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
