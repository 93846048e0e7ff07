"""Runs code in throwaway microVMs.

print(mayfly.run("print(6 * 7)").stdout)

with mayfly.Sandbox.create("base") as sandbox:
    print(sandbox.exec("uname -a").stdout)
"""

from ._async_sandbox import AsyncFilesystem, AsyncSandbox, AsyncSession, AsyncSnapshot
from ._client import AsyncClient, Client, run, run_async
from ._errors import (
    AgentConnectionError,
    AgentTimeoutError,
    BusyError,
    ConflictError,
    ForbiddenError,
    GuestFailedError,
    GuestFileNotFoundError,
    GuestIsADirectoryError,
    GuestNotADirectoryError,
    GuestPermissionError,
    HostFailedError,
    InvalidRequestError,
    MayflyError,
    NotFoundError,
    OverLimitError,
    TooLargeError,
    UnauthorizedError,
)
from ._records import (
    Artifact,
    CellResult,
    CommandError,
    CommandTimeoutError,
    ExecResult,
    Exit,
    FileInfo,
    Lifecycle,
    Promotion,
    Result,
    RunResult,
    SandboxInfo,
    SnapshotInfo,
    Stderr,
    Stdout,
)
from ._sandbox import Filesystem, Sandbox, Session, Snapshot

__all__ = [
    "AgentConnectionError",
    "AgentTimeoutError",
    "Artifact",
    "AsyncClient",
    "AsyncFilesystem",
    "AsyncSandbox",
    "AsyncSession",
    "AsyncSnapshot",
    "BusyError",
    "CellResult",
    "Client",
    "CommandError",
    "CommandTimeoutError",
    "ConflictError",
    "ExecResult",
    "Exit",
    "FileInfo",
    "Filesystem",
    "ForbiddenError",
    "GuestFailedError",
    "GuestFileNotFoundError",
    "GuestIsADirectoryError",
    "GuestNotADirectoryError",
    "GuestPermissionError",
    "HostFailedError",
    "InvalidRequestError",
    "Lifecycle",
    "MayflyError",
    "NotFoundError",
    "OverLimitError",
    "Promotion",
    "Result",
    "RunResult",
    "Sandbox",
    "SandboxInfo",
    "Session",
    "Snapshot",
    "SnapshotInfo",
    "Stderr",
    "Stdout",
    "TooLargeError",
    "UnauthorizedError",
    "run",
    "run_async",
]
