"""Each operation as a request and the way to read its reply. Nothing here does any I/O."""

import base64
import math
import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone
from pathlib import PurePath
from typing import Any, Generic, TypeVar
from urllib.parse import quote

import httpx

from . import _replies as replies
from ._local_files import Upload
from ._options import (
    AuditOptions,
    CellOptions,
    CreateOptions,
    ExecOptions,
    ForkOptions,
    LifecycleOptions,
    RunOptions,
    StreamOptions,
)
from ._records import (
    AuditRecord,
    CellResult,
    DiskUsage,
    EgressPolicy,
    ExecResult,
    FileInfo,
    Lifecycle,
    Metrics,
    Promotion,
    RunResult,
    SandboxInfo,
    SandboxMetrics,
    SnapshotInfo,
    Status,
)

T = TypeVar("T")
Command = str | Sequence[str]
GuestPath = str | PurePath

# A template's first use builds and bakes it.
BAKE_SECONDS = 1800
# For code with no time limit of its own, which gets whatever the agent is set to give.
UNSTATED_SECONDS = 3600
AUDIT_PAGE_RECORDS = 1000


@dataclass(frozen=True)
class Call(Generic[T]):
    method: str
    path: str
    read: Callable[[httpx.Response], T]
    # They may hold secrets.
    fields: Mapping[str, Any] | None = field(default=None, repr=False)
    query: Mapping[str, str | None] = field(default_factory=dict)
    content: bytes | Upload | None = None
    # How long the work itself may keep the agent silent.
    work_seconds: float = 0
    # The host of a fleet that is to answer.
    host: str | None = None
    # Whether a local agent is started for it, if none runs.
    starts_agent: bool = True


def run(code: str, options: RunOptions) -> Call[RunResult]:
    fields: dict[str, Any] = {**options, "code": code, "encoding": "base64"}
    check = fields.pop("check", False)
    if files := options.get("files"):
        fields["files"] = {
            os.fspath(path): base64.b64encode(_bytes(content)).decode()
            for path, content in files.items()
        }
    read = _json(lambda reply: replies.checked(replies.run_result(reply), code, check))
    return Call("POST", "/run", read, fields, work_seconds=BAKE_SECONDS + _time_limit(fields))


def create(template: str | None, options: CreateOptions) -> Call[SandboxInfo]:
    fields = {**options, "template": template}
    return Call("POST", "/sandboxes", _json(replies.sandbox), fields, work_seconds=BAKE_SECONDS)


def list_sandboxes(
    status: Status | None, metadata: Mapping[str, str] | None, tenant: str | None
) -> Call[list[SandboxInfo]]:
    labels = {f"metadata.{k}": v for k, v in (metadata or {}).items()}
    query = {"status": status, "tenant": tenant, **labels}
    return Call("GET", "/sandboxes", _json(_each(replies.sandbox)), query=query)


def get_sandbox(sandbox: str) -> Call[SandboxInfo]:
    return Call("GET", _under(sandbox), _json(replies.sandbox))


def kill(sandbox: str) -> Call[None]:
    return Call("DELETE", _under(sandbox), _nothing)


def pause(sandbox: str) -> Call[SandboxInfo]:
    return Call("POST", _under(sandbox, "pause"), _json(replies.sandbox))


def resume(sandbox: str, host: str | None) -> Call[SandboxInfo]:
    return Call("POST", _under(sandbox, "resume"), _json(replies.sandbox), host=host)


def lifecycle(sandbox: str, changes: LifecycleOptions | None = None) -> Call[Lifecycle]:
    read = _json(lambda reply: replies.record(Lifecycle, reply))
    return Call("GET" if changes is None else "PATCH", _under(sandbox, "lifecycle"), read, changes)


def logs(sandbox: str) -> Call[str]:
    return Call("GET", _under(sandbox, "logs"), lambda response: response.text)


def follow_logs(sandbox: str) -> Call[None]:
    query = {"follow": "1"}
    return Call("GET", _under(sandbox, "logs"), _nothing, query=query, work_seconds=math.inf)


def metrics(sandbox: str) -> Call[Metrics]:
    read = _json(lambda reply: replies.record(Metrics, reply))
    return Call("GET", _under(sandbox, "metrics"), read)


def metrics_of_host(
    tenant: str | None, host: str | None
) -> Call[tuple[list[SandboxMetrics], list[str]]]:
    """Also gives the names of the fleet's other hosts."""

    def read(reply: Any) -> tuple[list[SandboxMetrics], list[str]]:
        found = [replies.record(SandboxMetrics, each) for each in reply["sandboxes"]]
        return found, reply["other_hosts"]

    return Call("GET", "/sandbox-metrics", _json(read), query={"tenant": tenant}, host=host)


def disk_usage(tenant: str | None, host: str | None) -> Call[DiskUsage]:
    return Call("GET", "/disk", _json(replies.disk_usage), query={"tenant": tenant}, host=host)


def audit_query(options: AuditOptions) -> dict[str, str | None]:
    """Made once for all of a search's requests, so that "an hour ago" stays the same moment."""
    action, since = options.get("action"), options.get("since")
    if isinstance(since, timedelta):
        since = datetime.now(timezone.utc) - since
    if isinstance(since, datetime):
        since = since.astimezone(timezone.utc).isoformat()
    return {
        "sandbox": options.get("sandbox"),
        "action": action if action is None or isinstance(action, str) else ",".join(action),
        "since": since,
        "after": str(options.get("after") or 0),
        "tenant": options.get("tenant"),
    }


def audit_page(query: Mapping[str, str | None]) -> Call[list[AuditRecord]]:
    read = _json(_each(replies.audit_record))
    return Call("GET", "/audit", read, query={**query, "limit": str(AUDIT_PAGE_RECORDS)})


def follow_audit(query: Mapping[str, str | None], is_reconnecting: bool) -> Call[None]:
    # However quiet the log is, the agent sends a comment now and then.
    query = {**query, "follow": "1"}
    return Call("GET", "/audit", _nothing, query=query, starts_agent=not is_reconnecting)


def execute(sandbox: str, cmd: Command, options: ExecOptions) -> Call[ExecResult]:
    line = _line(cmd)
    fields: dict[str, Any] = {**options, "cmd": line, "encoding": "base64"}
    check = fields.pop("check", False)
    read = _json(lambda reply: replies.checked(replies.exec_result(reply), line, check))
    return Call("POST", _under(sandbox, "exec"), read, fields, work_seconds=_time_limit(fields))


def execute_streamed(sandbox: str, cmd: Command, options: StreamOptions) -> Call[None]:
    # However quiet the command is, the agent sends a comment now and then.
    return Call("POST", _under(sandbox, "exec", "stream"), _nothing, {**options, "cmd": _line(cmd)})


def open_session(sandbox: str, env: Mapping[str, str] | None) -> Call[str]:
    read = _json(lambda reply: str(reply["id"]))
    return Call("POST", _under(sandbox, "repl", "sessions"), read, {"env": env})


def run_cell(sandbox: str, session: str, code: str, options: CellOptions) -> Call[CellResult]:
    fields: dict[str, Any] = {**options, "code": code}
    check, limit = fields.pop("check", False), _time_limit(fields)
    if (seconds := fields.pop("timeout_seconds", None)) is not None:
        fields["timeout_ms"] = math.ceil(seconds * 1000)
    read = _json(lambda reply: replies.checked(replies.cell_result(reply), code, check))
    path = _under(sandbox, "repl", "sessions", session, "run")
    return Call("POST", path, read, fields, work_seconds=limit)


def close_session(sandbox: str, session: str) -> Call[None]:
    return Call("DELETE", _under(sandbox, "repl", "sessions", session), _nothing)


def read_file(sandbox: str, path: GuestPath) -> Call[bytes]:
    return Call("GET", _under(sandbox, "fs"), lambda response: response.content, query=_at(path))


def write_file(
    sandbox: str, path: GuestPath, content: bytes | str | Upload, mode: int | None
) -> Call[FileInfo]:
    query = _at(path) | {"mode": None if mode is None else f"{mode:03o}"}
    body = content if isinstance(content, Upload) else _bytes(content)
    return Call("PUT", _under(sandbox, "fs"), _json(replies.entry), query=query, content=body)


def remove(sandbox: str, path: GuestPath) -> Call[None]:
    return Call("DELETE", _under(sandbox, "fs"), _nothing, query=_at(path))


def stat(sandbox: str, path: GuestPath) -> Call[FileInfo]:
    return Call("GET", _under(sandbox, "fs", "stat"), _json(replies.entry), query=_at(path))


def listdir(sandbox: str, path: GuestPath) -> Call[list[FileInfo]]:
    read = _json(lambda reply: _each(replies.entry)(reply["entries"]))
    return Call("GET", _under(sandbox, "fs", "dir"), read, query=_at(path))


def egress(sandbox: str, policy: EgressPolicy | None = None) -> Call[EgressPolicy]:
    read = _json(lambda reply: replies.record(EgressPolicy, reply))
    fields = None if policy is None else vars(policy)
    return Call("GET" if policy is None else "PUT", _under(sandbox, "egress"), read, fields)


def open_preview(sandbox: str, port: int) -> Call[str]:
    read = _json(lambda reply: str(reply["url"]))
    return Call("POST", _under(sandbox, "ports"), read, {"port": port})


def close_preview(sandbox: str, port: int) -> Call[None]:
    return Call("DELETE", _under(sandbox, "ports", str(port)), _nothing)


def fork(sandbox: str, options: ForkOptions) -> Call[SandboxInfo]:
    read = _json(lambda reply: replies.sandbox(reply["children"][0]))
    return Call("POST", _under(sandbox, "fork"), read, options)


def fork_tree(sandbox: str, count: int, options: ForkOptions) -> Call[list[SandboxInfo]]:
    read = _json(lambda reply: _each(replies.sandbox)(reply["children"]))
    return Call("POST", _under(sandbox, "fork-tree"), read, {**options, "count": count})


def promote(sandbox: str, cleanup_siblings: bool) -> Call[Promotion]:
    read = _json(lambda reply: replies.record(Promotion, reply))
    return Call("POST", _under(sandbox, "promote"), read, {"cleanup_siblings": cleanup_siblings})


def take_snapshot(sandbox: str) -> Call[SnapshotInfo]:
    return Call("POST", _under(sandbox, "snapshots"), _json(replies.snapshot))


def list_snapshots(sandbox: str | None, tenant: str | None) -> Call[list[SnapshotInfo]]:
    query = {"sandbox_id": sandbox, "tenant": tenant}
    return Call("GET", "/snapshots", _json(_each(replies.snapshot)), query=query)


def get_snapshot(snapshot: str) -> Call[SnapshotInfo]:
    return Call("GET", _path("snapshots", snapshot), _json(replies.snapshot))


def delete_snapshot(snapshot: str) -> Call[None]:
    return Call("DELETE", _path("snapshots", snapshot), _nothing)


def _path(*parts: str) -> str:
    # With its dots escaped, an id of ".." is not a step up.
    return "".join("/" + quote(part.strip(), safe="").replace(".", "%2E") for part in parts)


def _under(sandbox: str, *parts: str) -> str:
    return _path("sandboxes", sandbox, *parts)


def _at(path: GuestPath) -> dict[str, str | None]:
    return {"path": path.as_posix() if isinstance(path, PurePath) else path}


def _line(cmd: Command) -> str:
    return cmd if isinstance(cmd, str) else shlex.join(map(os.fspath, cmd))


def _bytes(content: bytes | str) -> bytes:
    if isinstance(content, bytes):
        return content
    return content.encode() if isinstance(content, str) else memoryview(content).tobytes()


def _time_limit(fields: Mapping[str, Any]) -> float:
    # Whether the stated one makes sense is for the agent to say.
    seconds = fields.get("timeout_seconds")
    return seconds if isinstance(seconds, int | float) and seconds > 0 else UNSTATED_SECONDS


def _json(convert: Callable[[Any], T]) -> Callable[[httpx.Response], T]:
    return lambda response: convert(response.json())


def _each(convert: Callable[[Any], T]) -> Callable[[Any], list[T]]:
    return lambda items: [convert(item) for item in items]


def _nothing(_: httpx.Response) -> None:
    pass
