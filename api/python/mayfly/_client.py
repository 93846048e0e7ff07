# Generated from _async_client.py by scripts/generate_sdk.py. Do not edit.
"""Carries calls to an agent."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

import httpx

from . import _calls as calls
from . import _replies as replies
from ._calls import Call
from ._endpoint import Endpoint, Retries, talking
from ._errors import (
    AgentConnectionError,
    AgentTimeoutError,
    BusyError,
    HostFailedError,
    MayflyError,
    OverLimitError,
)
from ._local_files import LocalPath, Upload
from ._options import AuditOptions, RunOptions
from ._records import AuditRecord, DiskUsage, RunResult, SandboxMetrics

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

T = TypeVar("T")

RECONNECT_SECONDS = 0.5
# What a client meets while an agent stops and starts again.
PASSING = (AgentConnectionError, AgentTimeoutError, BusyError, HostFailedError, OverLimitError)


class Client:
    """An agent and the connections to it.

    Threads may share a blocking client, and the tasks of one event loop may share an asyncio one.

    `url`, `key` and `ca_file` default to MAYFLY_API, MAYFLY_API_KEY and MAYFLY_CA_FILE. With no
    address it uses the local agent, and starts one if none runs. `timeout_seconds` is how long the
    agent may be silent beyond the time limit of the work. A call that was refused for want of room
    is tried again for up to `retry_seconds`. Without `keep_alive` there is nothing to close.
    """

    def __init__(
        self,
        url: str | None = None,
        key: str | None = None,
        *,
        ca_file: LocalPath | None = None,
        timeout_seconds: float = 300,
        retry_seconds: float = 30,
        keep_alive: bool = True,
    ) -> None:
        self._endpoint = Endpoint(url, key, ca_file, timeout_seconds, retry_seconds)
        self._http = httpx.Client(**self._endpoint.http_options(keep_alive))

    def run(self, code: str, **options: Unpack[RunOptions]) -> RunResult:
        """Runs the code in a VM of its own, which is then destroyed."""
        return self._send(calls.run(code, options))

    def metrics(self, *, tenant: str | None = None) -> list[SandboxMetrics]:
        """Of all of a tenant's sandboxes, on every host. The operator may ask for "*"."""
        found, other_hosts = self._send(calls.metrics_of_host(tenant, None))
        for host in other_hosts:
            found += (self._send(calls.metrics_of_host(tenant, host)))[0]
        return found

    def disk_usage(self, *, tenant: str | None = None, host: str | None = None) -> DiskUsage:
        """What takes one host's disk. With "*", the operator also sees what is the host's own."""
        return self._send(calls.disk_usage(tenant, host))

    def audit(self, **options: Unpack[AuditOptions]) -> list[AuditRecord]:
        """All the records that match, oldest first."""
        query = calls.audit_query(options)
        records: list[AuditRecord] = []
        while True:
            page = self._send(calls.audit_page(query))
            records += page
            if len(page) < calls.AUDIT_PAGE_RECORDS:
                return records
            query["after"] = str(page[-1].seq)

    def follow_audit(self, **options: Unpack[AuditOptions]) -> Generator[AuditRecord, None, None]:
        """Yields the records that match, and then new ones as they are made.

        Once it has begun, it waits for an agent that goes away, and goes on where it was.
        """
        query, has_begun = calls.audit_query(options), False
        while True:
            try:
                with self._open(calls.follow_audit(query, has_begun)) as response:
                    events, has_begun = replies.AuditEvents(), True
                    for piece in response.iter_bytes():
                        for record in events.feed(piece):
                            query["after"] = str(record.seq)
                            yield record
            except PASSING:
                if not has_begun:
                    raise
            time.sleep(RECONNECT_SECONDS)

    def close(self) -> None:
        """Closes its connections. Sandboxes live on."""
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _send(self, call: Call[T]) -> T:
        with self._open(call) as response:
            response.read()
        with replies.reading():
            return call.read(response)

    @contextlib.contextmanager
    def _open(self, call: Call[Any]) -> Iterator[httpx.Response]:
        retries = Retries(self._endpoint, call)
        while isinstance(outcome := self._try(call), MayflyError):
            time.sleep(retries.delay_after(outcome))
        with talking(), contextlib.closing(outcome):
            yield outcome

    def _try(self, call: Call[Any]) -> httpx.Response | MayflyError:
        url = self._endpoint.url()
        if url is None and not call.starts_agent:
            return AgentConnectionError("no agent is running")
        url = url or self._endpoint.start()
        body = call.content.pieces() if isinstance(call.content, Upload) else call.content
        try:
            with talking():
                request = self._endpoint.request(url, call, body)
                response = self._http.send(request, stream=True)
                if response.is_success:
                    return response
                with contextlib.closing(response):
                    response.read()
        except MayflyError as error:
            return error
        return replies.refusal(response)


def run(code: str, **options: Unpack[RunOptions]) -> RunResult:
    """Runs the code in a VM of its own, which is destroyed when the call ends or is cancelled."""
    with Client() as client:
        return client.run(code, **options)
