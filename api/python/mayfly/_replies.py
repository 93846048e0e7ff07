"""Reads the agent's replies, whether they were waited for or awaited."""

import base64
import contextlib
import dataclasses
import json
from collections.abc import Iterator
from datetime import datetime
from typing import Any, TypeVar

import httpx

from ._errors import AgentConnectionError, MayflyError, error_named
from ._records import (
    Artifact,
    AuditRecord,
    CellResult,
    CommandError,
    CommandTimeoutError,
    DiskItem,
    DiskTotal,
    DiskUsage,
    ExecResult,
    Exit,
    FileInfo,
    Result,
    RunResult,
    SandboxInfo,
    SecretInfo,
    SnapshotInfo,
    Stderr,
    Stdout,
)

T = TypeVar("T")
Ended = TypeVar("Ended", bound=ExecResult)


@contextlib.contextmanager
def reading() -> Iterator[None]:
    """Keeps a stranger's reply from passing for the caller's ValueError or LookupError."""
    try:
        yield
    except MayflyError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise MayflyError(f"the reply is not a mayfly agent's: {error!r}") from error


def refusal(response: httpx.Response) -> MayflyError:
    try:
        body = response.json()
        error = error_named(body["code"], body["error"])
    except (LookupError, TypeError, ValueError):
        start = response.text[:200]
        error = MayflyError(f"{response.url} answered {response.status_code}: {start!r}")
    error.status = response.status_code
    if (seconds := response.headers.get("Retry-After", "")).isdecimal():
        error.retry_after = float(seconds)
    return error


def record(kind: type[T], reply: Any, **converted: Any) -> T:
    """Takes the fields that `kind` has, so that a later agent may send more."""
    assert dataclasses.is_dataclass(kind)
    values = reply | converted
    return kind(**{field.name: values[field.name] for field in dataclasses.fields(kind)})


def sandbox(reply: Any) -> SandboxInfo:
    secrets = [record(SecretInfo, each) for each in reply["secrets"]]
    return record(
        SandboxInfo,
        reply,
        created_at=_time(reply["created_at"]),
        saved_at=reply["saved_at"] and _time(reply["saved_at"]),
        secrets=secrets,
        note=reply.get("note"),
    )


def snapshot(reply: Any) -> SnapshotInfo:
    return record(SnapshotInfo, reply, created_at=_time(reply["created_at"]))


def disk_usage(reply: Any) -> DiskUsage:
    kinds = {each["kind"]: record(DiskTotal, each) for each in reply["kinds"]}
    items = [record(DiskItem, each) for each in reply["items"]]
    return record(DiskUsage, reply, kinds=kinds, items=items)


def audit_record(reply: Any) -> AuditRecord:
    common = {"version", *(field.name for field in dataclasses.fields(AuditRecord))}
    details = {name: value for name, value in reply.items() if name not in common}
    return record(AuditRecord, reply, time=_time(reply["time"]), details=details)


def entry(reply: Any) -> FileInfo:
    return record(FileInfo, reply, mode=int(reply["mode"], 8))


def exec_result(reply: Any) -> ExecResult:
    return record(ExecResult, reply, **_output(reply))


def run_result(reply: Any) -> RunResult:
    artifacts = [
        record(Artifact, each, data=None if each["data"] is None else _bytes(each["data"]))
        for each in reply["artifacts"]
    ]
    return record(RunResult, reply, **_output(reply), results=_results(reply), artifacts=artifacts)


def cell_result(reply: Any) -> CellResult:
    output = {f"{name}_bytes": reply[name].encode() for name in ("stdout", "stderr")}
    return record(CellResult, reply, **output, results=_results(reply))


def checked(result: Ended, cmd: str, check: bool) -> Ended:
    if check and (result.timed_out or result.exit_code != 0):
        raise (CommandTimeoutError if result.timed_out else CommandError)(cmd, result)
    return result


def _time(text: str) -> datetime:
    # Python 3.10 does not know the Z.
    return datetime.fromisoformat(text.replace("Z", "+00:00"))


def _bytes(text: str) -> bytes:
    return base64.b64decode(text, validate=True)


def _output(reply: Any) -> dict[str, bytes]:
    return {f"{name}_bytes": _bytes(reply[name]) for name in ("stdout", "stderr")}


def _results(reply: Any) -> list[Result]:
    return [Result(formats) for formats in reply["results"]]


class Events:
    """Server-sent events. They are split as bytes: to `str`, U+2028 and others end a line too."""

    def __init__(self) -> None:
        self._rest = b""
        self._name = b""

    def feed(self, piece: bytes) -> Iterator[tuple[bytes, Any]]:
        *lines, self._rest = (self._rest + piece).split(b"\n")
        for line in lines:
            field, _, value = line.partition(b":")
            if field == b"event":
                self._name = value.strip()
            elif field == b"data":
                name, self._name, data = self._name, b"", json.loads(value)
                if name == b"error":
                    raise error_named(data["code"], data["error"])
                yield name, data


class CommandEvents:
    def __init__(self) -> None:
        self._events = Events()
        self._exited = False

    def feed(self, piece: bytes) -> Iterator[Stdout | Stderr | Exit]:
        with reading():
            for name, data in self._events.feed(piece):
                if name == b"stdout":
                    yield Stdout(data["chunk"])
                elif name == b"stderr":
                    yield Stderr(data["chunk"])
                elif name == b"exit":
                    self._exited = True
                    yield record(Exit, data)

    def end(self) -> None:
        if not self._exited:
            raise AgentConnectionError("the agent's reply ended before the command did")


class LogLines:
    def __init__(self) -> None:
        self._events = Events()

    def feed(self, piece: bytes) -> list[str]:
        with reading():
            return [data["line"] for _, data in self._events.feed(piece) if "line" in data]


class AuditEvents:
    def __init__(self) -> None:
        self._events = Events()

    def feed(self, piece: bytes) -> Iterator[AuditRecord]:
        with reading():
            for _, data in self._events.feed(piece):
                yield audit_record(data)
