"""What the SDK raises. Each is a MayflyError and, where one fits, a built-in exception too."""

import errno


class MayflyError(Exception):
    """The base of them all. Its attributes are None unless the agent's reply gave them."""

    code: str | None = None
    status: int | None = None
    retry_after: float | None = None


class InvalidRequestError(MayflyError, ValueError):
    """An argument or a setting makes no sense."""


class TooLargeError(MayflyError, ValueError):
    """The request is over a limit, or the sandbox's disk is full."""


class UnauthorizedError(MayflyError, PermissionError):
    """The key is missing or wrong."""


class ForbiddenError(MayflyError, PermissionError):
    """The key lacks a scope."""


class NotFoundError(MayflyError, LookupError):
    """There is no such sandbox, session, snapshot or template."""


class GuestFileNotFoundError(MayflyError, FileNotFoundError):
    errno = errno.ENOENT


class GuestIsADirectoryError(MayflyError, IsADirectoryError):
    errno = errno.EISDIR


class GuestNotADirectoryError(MayflyError, NotADirectoryError):
    errno = errno.ENOTDIR


class GuestPermissionError(MayflyError, PermissionError):
    errno = errno.EACCES


class ConflictError(MayflyError):
    """The sandbox's state does not allow it."""


class GuestFailedError(MayflyError):
    """The guest crashed, or stopped answering."""


class OverLimitError(MayflyError):
    """The tenant has used up an allowance."""


class BusyError(MayflyError):
    """The host is full."""


class HostFailedError(MayflyError):
    """The host refused something, or a stored file is damaged."""


class AgentConnectionError(MayflyError, ConnectionError):
    """The agent cannot be reached, or the connection broke."""


class AgentTimeoutError(MayflyError, TimeoutError):
    """The agent did not answer in time."""


_BY_CODE: dict[str, type[MayflyError]] = {
    "invalid_request": InvalidRequestError,
    "too_large": TooLargeError,
    "unauthorized": UnauthorizedError,
    "forbidden": ForbiddenError,
    "not_found": NotFoundError,
    "file_not_found": GuestFileNotFoundError,
    "is_a_directory": GuestIsADirectoryError,
    "not_a_directory": GuestNotADirectoryError,
    "permission_denied": GuestPermissionError,
    "conflict": ConflictError,
    "guest_failed": GuestFailedError,
    "over_limit": OverLimitError,
    "busy": BusyError,
    "corrupt": HostFailedError,
    "host_failed": HostFailedError,
}


def error_named(code: str, message: str) -> MayflyError:
    error = _BY_CODE.get(code, MayflyError)(printable(message))
    error.code = code
    return error


def printable(text: str) -> str:
    """A message may quote a guest, which must not drive the terminal that shows the traceback."""
    return "".join(c if c.isprintable() or c in "\n\t" else repr(c)[1:-1] for c in text)
