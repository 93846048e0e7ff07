"""Sandboxes, and their files, sessions and snapshots."""

from __future__ import annotations

import asyncio
import builtins
import contextlib
from collections.abc import AsyncGenerator, Mapping, Sequence
from typing import TYPE_CHECKING

from . import _calls as calls
from ._async_client import AsyncClient
from ._calls import Command, GuestPath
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


class AsyncSandbox(SandboxHandle):
    """A VM that lasts. Leaving its `async with` block kills it, even if it is persistent."""

    def __init__(self, client: AsyncClient, info: SandboxInfo) -> None:
        self._client = client
        self.info = info
        self.filesystem = AsyncFilesystem(client, info.id)
        self.network = AsyncNetwork(client, info.id)

    @classmethod
    async def create(
        cls,
        template: str | None = None,
        *,
        client: AsyncClient | None = None,
        **options: Unpack[CreateOptions],
    ) -> Self:
        """Returns once it can run a command."""
        client = client or AsyncClient(keep_alive=False)
        return cls(client, await client._send(calls.create(template, options)))

    @classmethod
    async def get(cls, sandbox_id: str, *, client: AsyncClient | None = None) -> Self:
        client = client or AsyncClient(keep_alive=False)
        return cls(client, await client._send(calls.get_sandbox(sandbox_id)))

    @classmethod
    async def list(
        cls,
        *,
        status: Status | None = None,
        metadata: Mapping[str, str] | None = None,
        tenant: str | None = None,
        client: AsyncClient | None = None,
    ) -> builtins.list[Self]:
        """Those with this status and all of this metadata, oldest first."""
        client = client or AsyncClient(keep_alive=False)
        found = await client._send(calls.list_sandboxes(status, metadata, tenant))
        return [cls(client, info) for info in found]

    async def exec(self, cmd: Command, **options: Unpack[ExecOptions]) -> ExecResult:
        """Runs a line of bash, or a list of words that are taken as they are."""
        return await self._client._send(calls.execute(self.id, cmd, options))

    async def exec_stream(
        self, cmd: Command, **options: Unpack[StreamOptions]
    ) -> AsyncGenerator[Stdout | Stderr | Exit, None]:
        """Yields output as it comes, and last an Exit.

        The command starts when the iteration does. Closing the generator kills it.
        """
        events = CommandEvents()
        async with self._client._open(calls.execute_streamed(self.id, cmd, options)) as response:
            async for piece in response.aiter_bytes():
                for event in events.feed(piece):
                    yield event
        events.end()

    async def session(self, *, env: Mapping[str, str] | None = None) -> AsyncSession:
        """Starts a Python interpreter that keeps its variables."""
        return self.attach_session(await self._client._send(calls.open_session(self.id, env)))

    def attach_session(self, session_id: str) -> AsyncSession:
        """One that is open already, such as a fork's copy of its parent's."""
        return AsyncSession(self._client, self.id, session_id)

    async def preview_url(self, port: int) -> str:
        """Opens the guest's port, if it is not open yet. The URL needs no key."""
        return await self._client._send(calls.open_preview(self.id, port))

    async def close_preview(self, port: int) -> None:
        """Closes it, unless it is closed already."""
        with contextlib.suppress(NotFoundError):
            await self._client._send(calls.close_preview(self.id, port))

    async def logs(self) -> str:
        """The end of the guest's console."""
        return await self._client._send(calls.logs(self.id))

    async def follow_logs(self) -> AsyncGenerator[str, None]:
        """Yields the console's lines until the VM ends."""
        lines = LogLines()
        async with self._client._open(calls.follow_logs(self.id)) as response:
            async for piece in response.aiter_bytes():
                for line in lines.feed(piece):
                    yield line

    async def metrics(self) -> Metrics:
        """It neither resumes a paused sandbox nor restarts its idle time."""
        return await self._client._send(calls.metrics(self.id))

    async def refresh(self) -> Self:
        """Brings `info` up to date."""
        self.info = await self._client._send(calls.get_sandbox(self.id))
        return self

    async def pause(self) -> None:
        """Turns it into files. Any use resumes it."""
        self.info = await self._client._send(calls.pause(self.id))

    async def resume(self, *, host: str | None = None) -> None:
        """A failed sandbox goes back to `info.saved_at`, and `info.note` then says so.

        In a fleet, `host` moves it there. One whose host has died needs that.
        """
        self.info = await self._client._send(calls.resume(self.id, host))

    async def lifecycle(self) -> Lifecycle:
        return await self._client._send(calls.lifecycle(self.id))

    async def set_lifecycle(self, **changes: Unpack[LifecycleOptions]) -> Lifecycle:
        """Changes its time limits, and restarts its idle time."""
        return await self._client._send(calls.lifecycle(self.id, changes))

    async def snapshot(self) -> AsyncSnapshot:
        """Saves memory and disk. The sandbox runs on."""
        return AsyncSnapshot(self._client, await self._client._send(calls.take_snapshot(self.id)))

    async def fork(self, **options: Unpack[ForkOptions]) -> Self:
        """A copy, with the same files and running processes."""
        return type(self)(self._client, await self._client._send(calls.fork(self.id, options)))

    async def fork_tree(self, count: int, **options: Unpack[ForkOptions]) -> builtins.list[Self]:
        """Copies of one moment, among which `promote` chooses."""
        children = await self._client._send(calls.fork_tree(self.id, count, options))
        return [type(self)(self._client, info) for info in children]

    async def promote(self, *, cleanup_siblings: bool = False) -> Promotion:
        """Makes it the winner of its tree, and deletes the other children if asked to."""
        return await self._client._send(calls.promote(self.id, cleanup_siblings))

    async def kill(self) -> None:
        """Ends it, unless it has ended already."""
        with contextlib.suppress(NotFoundError):
            await self._client._send(calls.kill(self.id))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.kill()


class AsyncFilesystem:
    """A sandbox's files. A relative path is in /workspace."""

    def __init__(self, client: AsyncClient, sandbox_id: str) -> None:
        self._client = client
        self._sandbox = sandbox_id

    async def read(self, path: GuestPath) -> bytes:
        return await self._client._send(calls.read_file(self._sandbox, path))

    async def write(
        self, path: GuestPath, content: bytes | str, *, mode: int | None = None
    ) -> FileInfo:
        """Makes parent folders, and replaces the file all at once. Text is written as UTF-8."""
        return await self._client._send(calls.write_file(self._sandbox, path, content, mode))

    async def upload(self, local: LocalPath, path: GuestPath) -> FileInfo:
        """As `write`, from a local file of any size, with its permissions."""
        with open(local, "rb") as file:
            upload = Upload(file)
            return await self._client._send(
                calls.write_file(self._sandbox, path, upload, upload.mode)
            )

    async def download(self, path: GuestPath, local: LocalPath) -> None:
        """Makes parent folders, and replaces the local file only once all of it has come."""
        call = calls.read_file(self._sandbox, path)
        async with self._client._open(call) as response:
            with replacing(local) as file:
                async for piece in response.aiter_bytes():
                    await asyncio.to_thread(file.write, piece)

    async def listdir(self, path: GuestPath = "/workspace") -> list[FileInfo]:
        """In order of name."""
        return await self._client._send(calls.listdir(self._sandbox, path))

    async def stat(self, path: GuestPath) -> FileInfo:
        return await self._client._send(calls.stat(self._sandbox, path))

    async def exists(self, path: GuestPath) -> bool:
        try:
            await self.stat(path)
        except (GuestFileNotFoundError, GuestNotADirectoryError):
            return False
        return True

    async def remove(self, path: GuestPath) -> None:
        """A folder goes with all that it holds."""
        await self._client._send(calls.remove(self._sandbox, path))


class AsyncNetwork:
    """Where a sandbox may connect."""

    def __init__(self, client: AsyncClient, sandbox_id: str) -> None:
        self._client = client
        self._sandbox = sandbox_id

    async def get_egress(self) -> EgressPolicy:
        return await self._client._send(calls.egress(self._sandbox))

    async def set_egress(
        self, *, default: Action = "deny", allow: Sequence[str] = (), block: Sequence[str] = ()
    ) -> EgressPolicy:
        """Replaces the policy, and returns it as the agent spells it. What it forbids is closed."""
        return await self._client._send(
            calls.egress(self._sandbox, EgressPolicy(default, allow, block))
        )


class AsyncSession:
    """A Python interpreter in a sandbox. Leaving its `async with` block closes it."""

    def __init__(self, client: AsyncClient, sandbox_id: str, session_id: str) -> None:
        self._client = client
        self._sandbox = sandbox_id
        self.id = session_id

    async def run(self, code: str, **options: Unpack[CellOptions]) -> CellResult:
        """Runs one cell. A timeout interrupts it, and the variables stay."""
        return await self._client._send(calls.run_cell(self._sandbox, self.id, code, options))

    async def close(self) -> None:
        """Ends it, unless it or its sandbox has ended already."""
        with contextlib.suppress(NotFoundError):
            await self._client._send(calls.close_session(self._sandbox, self.id))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class AsyncSnapshot(SnapshotHandle):
    """A sandbox's memory and disk at one moment. Leaving its `async with` block deletes it."""

    def __init__(self, client: AsyncClient, info: SnapshotInfo) -> None:
        self._client = client
        self.info = info

    @classmethod
    async def get(cls, snapshot_id: str, *, client: AsyncClient | None = None) -> Self:
        client = client or AsyncClient(keep_alive=False)
        return cls(client, await client._send(calls.get_snapshot(snapshot_id)))

    @classmethod
    async def list(
        cls,
        *,
        sandbox_id: str | None = None,
        tenant: str | None = None,
        client: AsyncClient | None = None,
    ) -> builtins.list[Self]:
        """Oldest first."""
        client = client or AsyncClient(keep_alive=False)
        found = await client._send(calls.list_snapshots(sandbox_id, tenant))
        return [cls(client, info) for info in found]

    async def fork(self, **options: Unpack[RestoreOptions]) -> AsyncSandbox:
        """A new sandbox that goes on from it."""
        return await AsyncSandbox.create(client=self._client, from_snapshot=self.id, **options)

    async def run(self, code: str, **options: Unpack[RunOptions]) -> RunResult:
        """Runs the code in a copy of it, which is then destroyed."""
        return await self._client._send(calls.run(code, {**options, "from_snapshot": self.id}))

    async def delete(self) -> None:
        """Deletes it, unless it is gone already. Sandboxes that came from it are unaffected."""
        with contextlib.suppress(NotFoundError):
            await self._client._send(calls.delete_snapshot(self.id))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.delete()
