"""The keyword arguments, which are the HTTP API's fields. One that is left out has its default."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, TypedDict

from ._records import EgressPolicy, Secret


class NetworkFlags(TypedDict, total=False):
    egress: EgressPolicy | Mapping[str, Any] | None
    secrets: Sequence[Secret | Mapping[str, Any]] | None
    network: bool | None


class LifecycleOptions(TypedDict, total=False):
    ttl_seconds: int | None
    max_lifetime_seconds: int | None
    persistent: bool | None


class RestoreOptions(LifecycleOptions, NetworkFlags, total=False):
    metadata: Mapping[str, str] | None
    env: Mapping[str, str] | None
    writable: Sequence[str] | None


class CreateOptions(RestoreOptions, total=False):
    from_snapshot: str | None
    memory_mb: int | None


class ForkOptions(TypedDict, total=False):
    ttl_seconds: int | None
    metadata: Mapping[str, str] | None


class ProcessOptions(TypedDict, total=False):
    timeout_seconds: float | None
    env: Mapping[str, str] | None
    stdin: str | None


class StreamOptions(ProcessOptions, total=False):
    cwd: str | None


class ExecOptions(StreamOptions, total=False):
    max_output_bytes: int | None
    check: bool


class CellOptions(TypedDict, total=False):
    timeout_seconds: float | None
    max_output_bytes: int | None
    check: bool


class RunOptions(ProcessOptions, NetworkFlags, total=False):
    language: str | None
    template: str | None
    from_snapshot: str | None
    args: Sequence[str] | None
    filename: str | None
    files: Mapping[str, bytes | str] | None
    artifacts: bool | None
    max_output_bytes: int | None
    check: bool


class AuditOptions(TypedDict, total=False):
    sandbox: str | None
    # "sandbox.create", or "sandbox" for every action that starts so.
    action: str | Sequence[str] | None
    # A timedelta is that long ago. A datetime with no zone is in local time, as usual in Python.
    since: datetime | timedelta | str | None
    # The seq of the last record that the caller has.
    after: int | None
    tenant: str | None
