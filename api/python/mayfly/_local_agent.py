"""Finds the agent that owns this user's state folder, or has the `mayfly` program start one."""

import json
import os
import shutil
import struct
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, urlsplit

from ._errors import AgentConnectionError, InvalidRequestError, UnauthorizedError, printable

if sys.version_info >= (3, 11):
    import tomllib

# The agent locks this byte of agent.lock once it listens, and the lock ends with its process.
READY_BYTE = 1
# struct flock: type, whence, start, length and pid.
FLOCK = struct.Struct("hhqqi4x")


def environment(name: str) -> str | None:
    return os.environ.get(name, "").strip() or None


class LocalAgent:
    def __init__(self) -> None:
        folder = environment("MAYFLY_STATE_DIR") or _configured("state-dir")
        default = _xdg_folder("XDG_STATE_HOME", ".local/state")
        self.folder = Path(folder).expanduser().absolute() if folder else default
        self.certificate = _configured("tls-certificate")

    def url(self) -> str | None:
        """None unless it is ready. A dead agent's address may be someone else's port by now."""
        if sys.platform != "linux":
            raise InvalidRequestError("agents run on Linux. Set MAYFLY_API and MAYFLY_API_KEY")
        import fcntl

        question = FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, READY_BYTE, 1, 0)
        try:
            with open(self.folder / "agent.lock", "rb") as lock:
                if FLOCK.unpack(fcntl.fcntl(lock, fcntl.F_GETLK, question))[0] == fcntl.F_UNLCK:
                    return None
            return str(json.loads((self.folder / "agent.json").read_bytes())["url"])
        except FileNotFoundError:
            return None
        except (OSError, LookupError, TypeError, ValueError) as error:
            raise AgentConnectionError(f"cannot find the agent in {self.folder}: {error}") from None

    def start(self) -> str:
        """Its address, once it is ready. Any command starts one, or waits for one that starts."""
        env = os.environ | {"MAYFLY_API": "", "MAYFLY_STATE_DIR": str(self.folder)}
        done = subprocess.run(
            [self._program(), "ls", "-q"], env=env, stdin=subprocess.DEVNULL, capture_output=True
        )
        if url := self.url():
            return url
        why = printable(done.stderr.decode(errors="replace").strip()[-2000:]) or "it ended at once"
        raise AgentConnectionError(f"cannot start an agent in {self.folder}: {why}")

    def saved_key(self) -> str:
        try:
            return (self.folder / "admin.key").read_text("utf-8-sig", errors="replace")
        except FileNotFoundError:
            raise UnauthorizedError(
                f"the agent in {self.folder} took its key from MAYFLY_API_KEY. Set that here too"
            ) from None

    def _program(self) -> str:
        built = (shutil.which(checkout / "build/bin/mayfly") for checkout in _checkouts())
        if program := shutil.which("mayfly") or next(filter(None, built), None):
            return str(program)
        raise AgentConnectionError(
            f"no agent runs in {self.folder}, and there is no `mayfly` on PATH to start one. "
            "Run `scripts/mayfly serve`, or set MAYFLY_API and MAYFLY_API_KEY"
        )


def _checkouts() -> Iterator[Path]:
    """The one that this file is in, or that pip copied it from."""
    import importlib.metadata

    projects = [Path(__file__).resolve().parents[1]]
    for installed in importlib.metadata.distributions(name="mayfly"):
        origin = urlsplit(json.loads(installed.read_text("direct_url.json") or "{}").get("url", ""))
        if origin.scheme == "file":
            projects.append(Path(unquote(origin.path)))
    return (each.parents[1] for each in projects if each.match("api/python"))


def _xdg_folder(variable: str, under_home: str) -> Path:
    # The XDG specification says to ignore a relative path.
    folder = Path(environment(variable) or "")
    return (folder if folder.is_absolute() else Path.home() / under_home) / "mayfly"


def _configured(key: str) -> str | None:
    """A setting of the agent's default config file, whose keys may be in any case, with - or _."""
    file = _xdg_folder("XDG_CONFIG_HOME", ".config") / "config.toml"
    try:
        text = file.read_text("utf-8-sig", errors="replace")
    except OSError:
        return None
    if key not in _folded(text):
        return None
    if sys.version_info >= (3, 11):
        try:
            settings = {_folded(name): value for name, value in tomllib.loads(text).items()}
        except tomllib.TOMLDecodeError as error:
            raise InvalidRequestError(f"{file}: {error}") from None
        return str(settings.get(key, "")).strip() or None
    raise InvalidRequestError(f"reading {key} from {file} takes Python 3.11. Or set MAYFLY_API")


def _folded(text: str) -> str:
    return text.strip().lower().replace("_", "-")
