"""What the agent's replies become."""

import base64
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from ._errors import MayflyError, printable

Status = Literal["running", "paused", "failed"]
Action = Literal["deny", "allow"]


@dataclass(frozen=True)
class ExecResult:
    """How a command ended. `stdout` and `stderr` are its bytes read as UTF-8.

    If it met a limit, such as its timeout, a line of `stderr` that starts with "mayfly: " names it.
    `egress_denied` lists what the sandbox was refused meanwhile, and `egress_reasons` says why.
    """

    stdout_bytes: bytes
    stderr_bytes: bytes
    exit_code: int
    timed_out: bool
    truncated: bool
    duration_ms: int
    egress_denied: list[str]
    egress_reasons: dict[str, str]

    @property
    def stdout(self) -> str:
        return self.stdout_bytes.decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self.stderr_bytes.decode(errors="replace")


@dataclass(frozen=True)
class Result:
    """A last expression or a plot, by MIME type."""

    formats: dict[str, str]

    @property
    def text(self) -> str | None:
        return self.formats.get("text/plain")

    @property
    def html(self) -> str | None:
        return self.formats.get("text/html")

    @property
    def png(self) -> bytes | None:
        image = self.formats.get("image/png")
        return None if image is None else base64.b64decode(image)


@dataclass(frozen=True)
class Artifact:
    """A file that the code left in /workspace. `data` is None if the reply had no room for it."""

    path: str
    size: int
    mime_type: str
    data: bytes | None


@dataclass(frozen=True)
class RunResult(ExecResult):
    results: list[Result]
    artifacts: list[Artifact]
    timings: dict[str, Any]


@dataclass(frozen=True)
class CellResult(ExecResult):
    """`error` is the last line of the exception, if the cell raised one."""

    results: list[Result]
    error: str | None


class CommandError(MayflyError, subprocess.CalledProcessError):
    """With `check=True`: the exit code was not 0. `result` has the rest."""

    def __init__(self, cmd: str, result: ExecResult) -> None:
        subprocess.CalledProcessError.__init__(
            self, result.exit_code, cmd, result.stdout, result.stderr
        )
        self.args = (cmd, result)
        self.result = result

    def __str__(self) -> str:
        cmd = self.cmd if len(self.cmd) <= 200 else self.cmd[:200] + "..."
        how = "timed out" if self.result.timed_out else f"exited with {self.returncode}"
        lines = [f"{cmd!r} {how}\n{printable(self.stderr[-2000:])}".rstrip()]
        if self.result.timed_out:
            lines.append("timeout_seconds gives it more time")
        for destination, reason in self.result.egress_reasons.items():
            lines.append(printable(f"denied {destination}: {reason}"))
        return "\n".join(lines)


class CommandTimeoutError(CommandError, TimeoutError):
    """With `check=True`: the time limit passed."""


@dataclass(frozen=True)
class Stdout:
    text: str


@dataclass(frozen=True)
class Stderr:
    text: str


@dataclass(frozen=True)
class Exit:
    exit_code: int
    timed_out: bool
    duration_ms: int
    egress_denied: list[str]
    egress_reasons: dict[str, str]


@dataclass(frozen=True)
class FileInfo:
    """`mode` holds the permission bits, and `mtime` is in seconds since 1970."""

    name: str
    is_dir: bool
    is_link: bool
    size: int
    mode: int
    mtime: float


@dataclass(frozen=True)
class EgressPolicy:
    """Where a sandbox may connect. `block` beats `allow`."""

    default: Action = "deny"
    allow: Sequence[str] = field(default_factory=list)
    block: Sequence[str] = field(default_factory=list)


@dataclass(frozen=True)
class Secret:
    """The guest's variable `name` holds a placeholder, which becomes `value` for these hosts."""

    name: str
    value: str = field(repr=False)
    hosts: Sequence[str]


@dataclass(frozen=True)
class SecretInfo:
    name: str
    hosts: list[str]


@dataclass(frozen=True)
class SandboxInfo:
    id: str
    template: str
    status: Status
    cpu: int
    memory_mb: int
    metadata: dict[str, str]
    boot_ms: float
    boot_mode: str
    created_at: datetime
    persistent: bool
    ttl_seconds: int
    max_lifetime_seconds: int
    from_snapshot: str | None
    writable: list[str] | None
    network: bool
    secrets: list[SecretInfo]
    error: str | None
    tenant: str
    pauses_when_idle: bool
    # The time of its last save, to which resume() takes it back if it fails.
    saved_at: datetime | None
    # What the agent had to say about the last request, such as that a resume has undone work.
    note: str | None


@dataclass(frozen=True)
class SnapshotInfo:
    id: str
    sandbox_id: str
    template: str
    size_bytes: int
    created_at: datetime
    digest: str
    tenant: str


@dataclass(frozen=True)
class Lifecycle:
    ttl_seconds: int
    max_lifetime_seconds: int
    persistent: bool
    idle_seconds: float
    pauses_when_idle: bool


@dataclass(frozen=True)
class Promotion:
    """`failures` says, by id, why a sibling was not deleted."""

    winner: str
    tree_id: str
    deleted: list[str]
    failures: dict[str, str]


@dataclass(frozen=True)
class Metrics:
    """What a sandbox uses, as its host measures it. Memory and disk are as of now."""

    cpu_seconds: float
    memory_bytes: int
    disk_bytes: int
    sent_bytes: int
    received_bytes: int


@dataclass(frozen=True)
class SandboxMetrics(Metrics):
    """`labels` is the start of its metadata, as NAME=VALUE,NAME=VALUE."""

    id: str
    tenant: str
    template: str
    status: Status
    labels: str


@dataclass(frozen=True)
class DiskTotal:
    """No byte counts for two kinds. `freeable_bytes` is what deleting all of this kind frees."""

    count: int | None
    bytes: int
    freeable_bytes: int


@dataclass(frozen=True)
class DiskItem:
    """A sandbox, a snapshot or a template. `freeable_bytes` leaves out what it shares."""

    kind: str
    id: str
    tenant: str
    bytes: int
    freeable_bytes: int


@dataclass(frozen=True)
class DiskUsage:
    """`stored_bytes` counts against the limit. Only the report for "*" has `free_bytes`."""

    kinds: dict[str, DiskTotal]
    items: list[DiskItem]
    total_bytes: int
    stored_bytes: int
    stored_limit_bytes: int
    free_bytes: int | None


@dataclass(frozen=True)
class AuditRecord:
    """`details` has the members that depend on the action, such as "sandbox"."""

    seq: int
    time: datetime
    tenant: str
    key_id: str
    action: str
    previous: str
    hash: str
    details: dict[str, Any]
