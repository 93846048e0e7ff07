"""The same classes for asyncio. Their blocking twins describe each method."""

from __future__ import annotations

import asyncio
import builtins
import contextlib
from collections.abc import AsyncGenerator, Mapping, Sequence
from typing import TYPE_CHECKING

from . import _calls as calls
from ._calls import Command, GuestPath
from ._client import AsyncClient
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
    """A VM that lasts. Leaving an `async with` block kills it, even if it is persistent."""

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
        client = client or AsyncClient(keep_alive=False)
        found = await client._send(calls.list_sandboxes(status, metadata, tenant))
        return [cls(client, info) for info in found]

    async def exec(self, cmd: Command, **options: Unpack[ExecOptions]) -> ExecResult:
        return await self._client._send(calls.execute(self.id, cmd, options))

    async def exec_stream(
        self, cmd: Command, **options: Unpack[StreamOptions]
    ) -> AsyncGenerator[Stdout | Stderr | Exit, None]:
        events = CommandEvents()
        async with self._client._open(calls.execute_streamed(self.id, cmd, options)) as response:
            async for piece in response.aiter_bytes():
                for event in events.feed(piece):
                    yield event
        events.end()

    async def session(self, *, env: Mapping[str, str] | None = None) -> AsyncSession:
        return self.attach_session(await self._client._send(calls.open_session(self.id, env)))

    def attach_session(self, session_id: str) -> AsyncSession:
        return AsyncSession(self._client, self.id, session_id)

    async def preview_url(self, port: int) -> str:
        return await self._client._send(calls.open_preview(self.id, port))

    async def close_preview(self, port: int) -> None:
        with contextlib.suppress(NotFoundError):
            await self._client._send(calls.close_preview(self.id, port))

    async def logs(self) -> str:
        return await self._client._send(calls.logs(self.id))

    async def follow_logs(self) -> AsyncGenerator[str, None]:
        lines = LogLines()
        async with self._client._open(calls.follow_logs(self.id)) as response:
            async for piece in response.aiter_bytes():
                for line in lines.feed(piece):
                    yield line

    async def refresh(self) -> Self:
        self.info = await self._client._send(calls.get_sandbox(self.id))
        return self

    async def pause(self) -> None:
        self.info = await self._client._send(calls.pause(self.id))

    async def resume(self, *, host: str | None = None) -> None:
        self.info = await self._client._send(calls.resume(self.id, host))

    async def lifecycle(self) -> Lifecycle:
        return await self._client._send(calls.lifecycle(self.id))

    async def set_lifecycle(self, **changes: Unpack[LifecycleOptions]) -> Lifecycle:
        return await self._client._send(calls.lifecycle(self.id, changes))

    async def snapshot(self) -> AsyncSnapshot:
        return AsyncSnapshot(self._client, await self._client._send(calls.take_snapshot(self.id)))

    async def fork(self, **options: Unpack[ForkOptions]) -> Self:
        return type(self)(self._client, await self._client._send(calls.fork(self.id, options)))

    async def fork_tree(self, count: int, **options: Unpack[ForkOptions]) -> builtins.list[Self]:
        children = await self._client._send(calls.fork_tree(self.id, count, options))
        return [type(self)(self._client, info) for info in children]

    async def promote(self, *, cleanup_siblings: bool = False) -> Promotion:
        return await self._client._send(calls.promote(self.id, cleanup_siblings))

    async def kill(self) -> None:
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
        return await self._client._send(calls.write_file(self._sandbox, path, content, mode))

    async def upload(self, local: LocalPath, path: GuestPath) -> FileInfo:
        with open(local, "rb") as file:
            upload = Upload(file)
            return await self._client._send(
                calls.write_file(self._sandbox, path, upload, upload.mode)
            )

    async def download(self, path: GuestPath, local: LocalPath) -> None:
        async with self._client._open(calls.read_file(self._sandbox, path)) as response:
            with replacing(local) as file:
                async for piece in response.aiter_bytes():
                    await asyncio.to_thread(file.write, piece)

    async def listdir(self, path: GuestPath = "/workspace") -> list[FileInfo]:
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
        return await self._client._send(
            calls.egress(self._sandbox, EgressPolicy(default, allow, block))
        )


class AsyncSession:
    """A Python interpreter in a sandbox. Leaving an `async with` block closes it."""

    def __init__(self, client: AsyncClient, sandbox_id: str, session_id: str) -> None:
        self._client = client
        self._sandbox = sandbox_id
        self.id = session_id

    async def run(self, code: str, **options: Unpack[CellOptions]) -> CellResult:
        return await self._client._send(calls.run_cell(self._sandbox, self.id, code, options))

    async def close(self) -> None:
        with contextlib.suppress(NotFoundError):
            await self._client._send(calls.close_session(self._sandbox, self.id))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class AsyncSnapshot(SnapshotHandle):
    """A sandbox's memory and disk at one moment. Leaving an `async with` block deletes it."""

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
        client = client or AsyncClient(keep_alive=False)
        found = await client._send(calls.list_snapshots(sandbox_id, tenant))
        return [cls(client, info) for info in found]

    async def fork(self, **options: Unpack[RestoreOptions]) -> AsyncSandbox:
        return await AsyncSandbox.create(client=self._client, from_snapshot=self.id, **options)

    async def run(self, code: str, **options: Unpack[RunOptions]) -> RunResult:
        return await self._client._send(calls.run(code, {**options, "from_snapshot": self.id}))

    async def delete(self) -> None:
        with contextlib.suppress(NotFoundError):
            await self._client._send(calls.delete_snapshot(self.id))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.delete()
