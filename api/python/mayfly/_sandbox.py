# Generated from _async_sandbox.py by scripts/generate_sdk.py. Do not edit.
"""Sandboxes, and their files, sessions and snapshots."""

from __future__ import annotations

import builtins
import contextlib
from collections.abc import Generator, Mapping, Sequence
from typing import TYPE_CHECKING

from . import _calls as calls
from ._calls import Command, GuestPath
from ._client import Client
from ._errors import GuestFileNotFoundError, GuestNotADirectoryError, NotFoundError
from ._handles import SandboxHandle, SnapshotHandle
from ._local_files import LocalPath, Upload, replacing
from ._options import (
    CellOptions,
    CreateOptions,
    ExecOptions,
    ForkOptions,
    LifecycleOptions,
    RestoreOptions,
    RunOptions,
    StreamOptions,
)
from ._records import (
    Action,
    CellResult,
    EgressPolicy,
    ExecResult,
    Exit,
    FileInfo,
    Lifecycle,
    Metrics,
    Promotion,
    RunResult,
    SandboxInfo,
    SnapshotInfo,
    Status,
    Stderr,
    Stdout,
)
from ._replies import CommandEvents, LogLines

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack


class Sandbox(SandboxHandle):
    """A VM that lasts. Leaving its `with` block kills it, even if it is persistent."""

    def __init__(self, client: Client, info: SandboxInfo) -> None:
        self._client = client
        self.info = info
        self.filesystem = Filesystem(client, info.id)
        self.network = Network(client, info.id)

    @classmethod
    def create(
        cls,
        template: str | None = None,
        *,
        client: Client | None = None,
        **options: Unpack[CreateOptions],
    ) -> Self:
        """Returns once it can run a command."""
        client = client or Client(keep_alive=False)
        return cls(client, client._send(calls.create(template, options)))

    @classmethod
    def get(cls, sandbox_id: str, *, client: Client | None = None) -> Self:
        client = client or Client(keep_alive=False)
        return cls(client, client._send(calls.get_sandbox(sandbox_id)))

    @classmethod
    def list(
        cls,
        *,
        status: Status | None = None,
        metadata: Mapping[str, str] | None = None,
        tenant: str | None = None,
        client: Client | None = None,
    ) -> builtins.list[Self]:
        """Those with this status and all of this metadata, oldest first."""
        client = client or Client(keep_alive=False)
        found = client._send(calls.list_sandboxes(status, metadata, tenant))
        return [cls(client, info) for info in found]

    def exec(self, cmd: Command, **options: Unpack[ExecOptions]) -> ExecResult:
        """Runs a line of bash, or a list of words that are taken as they are."""
        return self._client._send(calls.execute(self.id, cmd, options))

    def exec_stream(
        self, cmd: Command, **options: Unpack[StreamOptions]
    ) -> Generator[Stdout | Stderr | Exit, None, None]:
        """Yields output as it comes, and last an Exit.

        The command starts when the iteration does. Closing the generator kills it.
        """
        events = CommandEvents()
        with self._client._open(calls.execute_streamed(self.id, cmd, options)) as response:
            for piece in response.iter_bytes():
                yield from events.feed(piece)
        events.end()

    def session(self, *, env: Mapping[str, str] | None = None) -> Session:
        """Starts a Python interpreter that keeps its variables."""
        return self.attach_session(self._client._send(calls.open_session(self.id, env)))

    def attach_session(self, session_id: str) -> Session:
        """One that is open already, such as a fork's copy of its parent's."""
        return Session(self._client, self.id, session_id)

    def preview_url(self, port: int) -> str:
        """Opens the guest's port, if it is not open yet. The URL needs no key."""
        return self._client._send(calls.open_preview(self.id, port))

    def close_preview(self, port: int) -> None:
        """Closes it, unless it is closed already."""
        with contextlib.suppress(NotFoundError):
            self._client._send(calls.close_preview(self.id, port))

    def logs(self) -> str:
        """The end of the guest's console."""
        return self._client._send(calls.logs(self.id))

    def follow_logs(self) -> Generator[str, None, None]:
        """Yields the console's lines until the VM ends."""
        lines = LogLines()
        with self._client._open(calls.follow_logs(self.id)) as response:
            for piece in response.iter_bytes():
                yield from lines.feed(piece)

    def metrics(self) -> Metrics:
        """It neither resumes a paused sandbox nor restarts its idle time."""
        return self._client._send(calls.metrics(self.id))

    def refresh(self) -> Self:
        """Brings `info` up to date."""
        self.info = self._client._send(calls.get_sandbox(self.id))
        return self

    def pause(self) -> None:
        """Turns it into files. Any use resumes it."""
        self.info = self._client._send(calls.pause(self.id))

    def resume(self, *, host: str | None = None) -> None:
        """A failed sandbox goes back to `info.saved_at`, and `info.note` then says so.

        In a fleet, `host` moves it there. One whose host has died needs that.
        """
        self.info = self._client._send(calls.resume(self.id, host))

    def lifecycle(self) -> Lifecycle:
        return self._client._send(calls.lifecycle(self.id))

    def set_lifecycle(self, **changes: Unpack[LifecycleOptions]) -> Lifecycle:
        """Changes its time limits, and restarts its idle time."""
        return self._client._send(calls.lifecycle(self.id, changes))

    def snapshot(self) -> Snapshot:
        """Saves memory and disk. The sandbox runs on."""
        return Snapshot(self._client, self._client._send(calls.take_snapshot(self.id)))

    def fork(self, **options: Unpack[ForkOptions]) -> Self:
        """A copy, with the same files and running processes."""
        return type(self)(self._client, self._client._send(calls.fork(self.id, options)))

    def fork_tree(self, count: int, **options: Unpack[ForkOptions]) -> builtins.list[Self]:
        """Copies of one moment, among which `promote` chooses."""
        children = self._client._send(calls.fork_tree(self.id, count, options))
        return [type(self)(self._client, info) for info in children]

    def promote(self, *, cleanup_siblings: bool = False) -> Promotion:
        """Makes it the winner of its tree, and deletes the other children if asked to."""
        return self._client._send(calls.promote(self.id, cleanup_siblings))

    def kill(self) -> None:
        """Ends it, unless it has ended already."""
        with contextlib.suppress(NotFoundError):
            self._client._send(calls.kill(self.id))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()


class Filesystem:
    """A sandbox's files. A relative path is in /workspace."""

    def __init__(self, client: Client, sandbox_id: str) -> None:
        self._client = client
        self._sandbox = sandbox_id

    def read(self, path: GuestPath) -> bytes:
        return self._client._send(calls.read_file(self._sandbox, path))

    def write(self, path: GuestPath, content: bytes | str, *, mode: int | None = None) -> FileInfo:
        """Makes parent folders, and replaces the file all at once. Text is written as UTF-8."""
        return self._client._send(calls.write_file(self._sandbox, path, content, mode))

    def upload(self, local: LocalPath, path: GuestPath) -> FileInfo:
        """As `write`, from a local file of any size, with its permissions."""
        with open(local, "rb") as file:
            upload = Upload(file)
            return self._client._send(calls.write_file(self._sandbox, path, upload, upload.mode))

    def download(self, path: GuestPath, local: LocalPath) -> None:
        """Makes parent folders, and replaces the local file only once all of it has come."""
        call = calls.read_file(self._sandbox, path)
        with self._client._open(call) as response, replacing(local) as file:
            for piece in response.iter_bytes():
                file.write(piece)

    def listdir(self, path: GuestPath = "/workspace") -> list[FileInfo]:
        """In order of name."""
        return self._client._send(calls.listdir(self._sandbox, path))

    def stat(self, path: GuestPath) -> FileInfo:
        return self._client._send(calls.stat(self._sandbox, path))

    def exists(self, path: GuestPath) -> bool:
        try:
            self.stat(path)
        except (GuestFileNotFoundError, GuestNotADirectoryError):
            return False
        return True

    def remove(self, path: GuestPath) -> None:
        """A folder goes with all that it holds."""
        self._client._send(calls.remove(self._sandbox, path))


class Network:
    """Where a sandbox may connect."""

    def __init__(self, client: Client, sandbox_id: str) -> None:
        self._client = client
        self._sandbox = sandbox_id

    def get_egress(self) -> EgressPolicy:
        return self._client._send(calls.egress(self._sandbox))

    def set_egress(
        self, *, default: Action = "deny", allow: Sequence[str] = (), block: Sequence[str] = ()
    ) -> EgressPolicy:
        """Replaces the policy, and returns it as the agent spells it. What it forbids is closed."""
        return self._client._send(calls.egress(self._sandbox, EgressPolicy(default, allow, block)))


class Session:
    """A Python interpreter in a sandbox. Leaving its `with` block closes it."""

    def __init__(self, client: Client, sandbox_id: str, session_id: str) -> None:
        self._client = client
        self._sandbox = sandbox_id
        self.id = session_id

    def run(self, code: str, **options: Unpack[CellOptions]) -> CellResult:
        """Runs one cell. A timeout interrupts it, and the variables stay."""
        return self._client._send(calls.run_cell(self._sandbox, self.id, code, options))

    def close(self) -> None:
        """Ends it, unless it or its sandbox has ended already."""
        with contextlib.suppress(NotFoundError):
            self._client._send(calls.close_session(self._sandbox, self.id))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Snapshot(SnapshotHandle):
    """A sandbox's memory and disk at one moment. Leaving its `with` block deletes it."""

    def __init__(self, client: Client, info: SnapshotInfo) -> None:
        self._client = client
        self.info = info

    @classmethod
    def get(cls, snapshot_id: str, *, client: Client | None = None) -> Self:
        client = client or Client(keep_alive=False)
        return cls(client, client._send(calls.get_snapshot(snapshot_id)))

    @classmethod
    def list(
        cls,
        *,
        sandbox_id: str | None = None,
        tenant: str | None = None,
        client: Client | None = None,
    ) -> builtins.list[Self]:
        """Oldest first."""
        client = client or Client(keep_alive=False)
        found = client._send(calls.list_snapshots(sandbox_id, tenant))
        return [cls(client, info) for info in found]

    def fork(self, **options: Unpack[RestoreOptions]) -> Sandbox:
        """A new sandbox that goes on from it."""
        return Sandbox.create(client=self._client, from_snapshot=self.id, **options)

    def run(self, code: str, **options: Unpack[RunOptions]) -> RunResult:
        """Runs the code in a copy of it, which is then destroyed."""
        return self._client._send(calls.run(code, {**options, "from_snapshot": self.id}))

    def delete(self) -> None:
        """Deletes it, unless it is gone already. Sandboxes that came from it are unaffected."""
        with contextlib.suppress(NotFoundError):
            self._client._send(calls.delete_snapshot(self.id))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.delete()
