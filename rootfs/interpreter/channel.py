"""The socket to mayfly-guest. rootfs/guest/interpreter.h describes what travels on it."""

import _thread
import os

FD = 63
READY, JOB, RESULT, EXIT, CELL = range(5)
HEADER_SIZE = 5

# A frame holds 16 MiB, and a result has to fit in one again on its way to the agent.
MAX_RESULT_SIZE = 15 * 2**20

_owner = os.getpid()
_identity = os.fstat(FD).st_ino
_lock = _thread.allocate_lock()

# The threads that are sending a frame, and whether each has been interrupted meanwhile.
_senders: dict[int, bool] = {}


def is_ours() -> bool:
    """False in a forked child, and after code has closed descriptors that it did not open."""
    try:
        return os.getpid() == _owner and os.fstat(FD).st_ino == _identity
    except OSError:
        return False


def frame(payload: bytes, kind: int = 0) -> bytes:
    return len(payload).to_bytes(4, "little") + bytes([kind]) + payload


def split(frames: bytes) -> list[bytes]:
    payloads = []
    end = 0
    while end < len(frames):
        start = end + HEADER_SIZE
        end = start + int.from_bytes(frames[end : end + 4], "little")
        payloads.append(frames[start:end])
    return payloads


def send(kind: int, payload: bytes = b"") -> None:
    if not is_ours():
        return
    unsent = memoryview(frame(payload, kind))
    _senders[_thread.get_ident()] = False
    try:
        with _lock:
            while unsent:
                unsent = unsent[os.write(FD, unsent) :]
    except BrokenPipeError:
        return  # mayfly-guest stopped listening, and has said why.
    finally:
        if _senders.pop(_thread.get_ident()):
            raise KeyboardInterrupt


def interrupt() -> None:
    """Raises KeyboardInterrupt in this thread, though never in the middle of a frame."""
    if _thread.get_ident() not in _senders:
        raise KeyboardInterrupt
    _senders[_thread.get_ident()] = True


def _read(size: int) -> bytes:
    data = bytearray()
    while len(data) < size:
        if not (part := os.read(FD, size - len(data))):
            raise EOFError("mayfly-guest closed the channel")
        data += part
    return bytes(data)


def receive() -> bytes:
    return _read(int.from_bytes(_read(HEADER_SIZE)[:4], "little"))


def remark(sentence: str) -> None:
    """Adds a line of mayfly's own to stderr, if that is still open."""
    try:
        os.write(2, f"mayfly: {sentence}\n".encode(errors="replace"))
    except OSError:
        return


def send_result(formats: dict[str, str]) -> None:
    payload = b""
    for mime_type, data in formats.items():
        pair = frame(mime_type.encode(errors="replace")) + frame(data.encode(errors="replace"))
        if len(payload) + len(pair) <= MAX_RESULT_SIZE:
            payload += pair
        else:
            remark(f"a result's {mime_type} is left out: the limit is {MAX_RESULT_SIZE >> 20} MiB")
    if payload:
        send(RESULT, payload)
