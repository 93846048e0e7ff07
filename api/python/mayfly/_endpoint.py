"""Where a call goes, with which key and time limits, and whether it is tried again."""

import contextlib
import functools
import ipaddress
import json
import random
import re
import ssl
import time
from collections.abc import AsyncIterable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any

import httpx

from ._calls import Call
from ._errors import (
    AgentConnectionError,
    AgentTimeoutError,
    BusyError,
    InvalidRequestError,
    MayflyError,
    OverLimitError,
    UnauthorizedError,
)
from ._local_agent import LocalAgent, environment
from ._local_files import LocalPath, Upload
from ._records import EgressPolicy, Secret

CONNECT_SECONDS = 10
# Longer than any limit of the agent's, and short enough for a socket to take.
FOREVER_SECONDS = 365 * 24 * 3600


class Endpoint:
    def __init__(
        self,
        url: str | None,
        key: str | None,
        ca_file: LocalPath | None,
        timeout_seconds: float,
        retry_seconds: float,
    ) -> None:
        self._timeout_seconds = timeout_seconds
        self.retry_seconds = retry_seconds
        self._ca_file = ca_file or environment("MAYFLY_CA_FILE")
        self._key = environment("MAYFLY_API_KEY") if key is None else key
        url = environment("MAYFLY_API") if url is None else url
        self._agent = LocalAgent() if url is None else _base_url(url)
        self.is_local = url is None
        if not self.is_local and self._key is None:
            # The local agent's key is never sent to an address that came from elsewhere.
            raise UnauthorizedError("an agent's address needs its key too. Set MAYFLY_API_KEY")

    def http_options(self, keep_alive: bool) -> dict[str, Any]:
        is_here = isinstance(self._agent, LocalAgent) or _is_loopback(httpx.URL(self._agent).host)
        return {
            "verify": self._trust(),
            # A proxy would see the key, and has a loopback of its own.
            "trust_env": not is_here,
            "limits": httpx.Limits(max_keepalive_connections=64 if keep_alive else 0),
        }

    def url(self) -> str | None:
        """Asked for every request, since a local agent ends when idle. None calls for start()."""
        return self._agent.url() if isinstance(self._agent, LocalAgent) else self._agent

    def start(self) -> str:
        assert isinstance(self._agent, LocalAgent)
        return self._agent.start()

    def request(
        self,
        url: str,
        call: Call[Any],
        content: bytes | Iterable[bytes] | AsyncIterable[bytes] | None,
    ) -> httpx.Request:
        headers = {"Authorization": f"Bearer {self._checked_key()}"}
        if call.fields is not None:
            headers["Content-Type"] = "application/json"
            content = _json_text(_given(call.fields))
        elif content is not None:
            headers["Content-Type"] = "application/octet-stream"
        if call.host is not None:
            headers["Mayfly-Host"] = call.host
        silence = min(self._timeout_seconds + call.work_seconds, FOREVER_SECONDS)
        timeout = httpx.Timeout(silence, connect=CONNECT_SECONDS)
        return httpx.Request(
            call.method,
            f"{url}/v1{call.path}",
            params=_given(call.query),
            headers=headers,
            content=content,
            extensions={"timeout": timeout.as_dict()},
        )

    def _trust(self) -> ssl.SSLContext:
        own = self._agent.certificate if isinstance(self._agent, LocalAgent) else None
        if not (file := own or self._ca_file):
            return _usual_trust()
        try:
            path = Path(file).expanduser()
            return _trusting_only(path) if own else ssl.create_default_context(cafile=path)
        except (OSError, ValueError) as error:
            raise InvalidRequestError(f"cannot read certificates from {file}: {error}") from None

    def _checked_key(self) -> str:
        key = self._key
        if key is None:
            assert isinstance(self._agent, LocalAgent)
            key = self._agent.saved_key()
        if not re.fullmatch("[!-~]+", key := key.strip()):
            raise InvalidRequestError("the key must be one word of ASCII")
        return key


class Retries:
    """One call's. It is sent again only when it is certain that nothing was done."""

    def __init__(self, endpoint: Endpoint, call: Call[Any]) -> None:
        self._is_local = endpoint.is_local
        is_repeatable = not isinstance(call.content, Upload) or call.content.is_repeatable
        self._give_up = time.monotonic() + (endpoint.retry_seconds if is_repeatable else 0)

    def delay_after(self, error: MayflyError) -> float:
        """Raises the error if there is to be no further try."""
        if isinstance(error, BusyError | OverLimitError) and error.retry_after is not None:
            # Callers that were refused together should not come back together.
            delay = error.retry_after + random.SystemRandom().uniform(0.05, 0.5)
        elif self._is_local and _is_closed_port(error):
            # An agent that has closed its port in order to stop withdraws its address soon after.
            delay = 0.2
        else:
            raise error
        if time.monotonic() + delay > self._give_up:
            raise error
        return delay


@contextlib.contextmanager
def talking() -> Iterator[None]:
    """Turns httpx's exceptions into ours."""
    try:
        yield
    except httpx.RequestError as error:
        agent = f"the agent at {error.request.url.netloc.decode()}"
        why = str(error) or type(error).__name__
        if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
            raise AgentConnectionError(f"cannot reach {agent}: {why}") from error
        if isinstance(error, httpx.TimeoutException):
            raise AgentTimeoutError(f"{agent} did not answer in time") from error
        raise AgentConnectionError(f"lost the connection to {agent}: {why}") from error
    except httpx.InvalidURL as error:
        raise InvalidRequestError(f"cannot make the request: {error}") from error


def _is_closed_port(error: MayflyError) -> bool:
    # The chain goes on into whatever the caller was handling, which may be a refusal too.
    if not isinstance(error.__cause__, httpx.ConnectError):
        return False
    cause: BaseException | None = error.__cause__
    while cause is not None and not isinstance(cause, ConnectionRefusedError):
        cause = cause.__cause__ or cause.__context__
    return cause is not None


def _base_url(text: str) -> str:
    text = text.strip()
    with contextlib.suppress(httpx.InvalidURL):
        url = httpx.URL(text if "://" in text else f"http://{text}")
        if url.scheme in ("http", "https") and url.host and not re.search(r"[\s@?#]", text):
            return str(url).rstrip("/").removesuffix("/v1")
    raise InvalidRequestError(f"an agent's address looks like http://127.0.0.1:7070, not {text!r}")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


@functools.cache
def _usual_trust() -> ssl.SSLContext:
    context = httpx.create_ssl_context()
    context.load_default_certs()
    return context


def _trusting_only(chain: Path) -> ssl.SSLContext:
    """The chain's first certificate, which seldom names the address that a local agent has."""
    first, end, _ = chain.read_text("utf-8-sig").partition("-----END CERTIFICATE-----")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.load_verify_locations(cadata=(first + end).encode("ascii", "ignore").decode())
    return context


def _given(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _json_text(fields: dict[str, Any]) -> bytes:
    try:
        return json.dumps(fields, ensure_ascii=False, allow_nan=False, default=_plain).encode()
    except ValueError as error:
        raise InvalidRequestError(f"the request cannot be JSON: {error}") from None


def _plain(value: object) -> object:
    """For what `json` does not know, such as os.environ."""
    if isinstance(value, PurePath):
        return value.as_posix()
    if isinstance(value, EgressPolicy | Secret):
        return vars(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Sequence) and not isinstance(value, bytes | bytearray | memoryview):
        return list(value)
    raise TypeError(f"a request cannot hold {type(value).__name__}")
