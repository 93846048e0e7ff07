"""Requests that their client gives up on."""

import contextlib
import socket

import httpx


@contextlib.contextmanager
def abandoned(agent, method, url, body, length=None):
    """Sends a request, or its start if `length` is more than the body's, and later hangs up."""
    head = (
        f"{method} {httpx.URL(url).raw_path.decode()} HTTP/1.1\r\nHost: 127.0.0.1\r\n"
        f"Authorization: Bearer {agent.key}\r\nContent-Length: {length or len(body)}\r\n\r\n"
    )
    with socket.create_connection(("127.0.0.1", agent.port)) as client:
        client.sendall(head.encode() + body)
        yield
