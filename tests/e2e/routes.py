"""The routes of the API's description, and a request for each that its owner would be granted."""

import json
import struct
from dataclasses import dataclass

from tests.e2e.agents import ROOT

DESCRIPTION = json.loads((ROOT / "api/http/openapi.json").read_text())


def _framed(fields, kind, content):
    frames = {b"R": json.dumps(fields).encode(), kind: content, b"G": b""}
    return b"".join(struct.pack("<Ic", len(data), kind) + data for kind, data in frames.items())


def frames_of(fields, code):
    """The body of POST /v1/run/stream."""
    return _framed(fields, b"C", code.encode())


def image_frames(fields, piece, offset=0):
    """The body of POST /v1/builds/image."""
    return _framed(fields, b"D", struct.pack("<Q", offset) + piece)


CODE = {"template": "base", "language": "shell"}
FILE = {"params": {"path": "kept/file"}}
UPGRADE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "bWF5Zmx5J3MgdGVzdHMhIQ==",
}
SAMPLES = {
    "run": {"json": CODE | {"code": "echo hello > made.txt"}},
    "runStream": {"content": frames_of(CODE, "echo hello")},
    "createSandbox": {"json": {"template": "base", "persistent": True}},
    "setLifecycle": {"json": {"ttl_seconds": 1234}},
    "exec": {"json": {"cmd": "touch touched"}},
    "execStream": {"json": {"cmd": "touch touched"}},
    "execTerminal": {"params": {"cmd": "touch touched"}, "headers": UPGRADE},
    "runCell": {"json": {"code": "x = 'changed'; x"}},
    "writeFile": FILE | {"content": b"changed"},
    "readFile": FILE,
    "statFile": FILE,
    "deleteFile": FILE,
    "listFolder": {"params": {"path": "kept"}},
    "openPort": {"json": {"port": 8000}},
    "setEgress": {"json": {"block": ["changed.example.org"]}},
    "checkEgress": {"json": {"host": "example.org", "port": 443}},
    "startBuild": {"json": {"from": "base"}},
    "promote": {"json": {"cleanup_siblings": True}},
}
# What the {id} after each of these words stands for.
KINDS = {"sandboxes": "sandbox", "snapshots": "snapshot", "keys": "key"}
MADE_UP = {"sandbox": "sb-", "snapshot": "snap-", "key": "key-", "session": "ses-"}
MADE_UP = {kind: prefix + "5" * 32 for kind, prefix in MADE_UP.items()}


@dataclass(frozen=True)
class Route:
    name: str
    method: str
    path: str
    # None if it needs no key, and "" if any will do.
    scope: str | None

    def parameters(self, ids):
        """The values of its path's parameters, given an id of each kind."""
        values = {"session": ids.get("session"), "port": 8000, "path": "page"}
        values["name"] = ids.get("template", "base")
        if "{id}" in self.path:
            values["id"] = ids[KINDS[self.path.split("/")[2]]]
        return {name: value for name, value in values.items() if f"{{{name}}}" in self.path}

    def send(self, http, ids, **changes):
        path = self.path.format(**self.parameters(ids))
        with http.stream(self.method, path, **SAMPLES.get(self.name, {}) | changes) as response:
            response.read()
        return response


def _routes():
    for path, item in DESCRIPTION["paths"].items():
        for method, operation in item.items():
            if method != "parameters":
                security = operation.get("security", DESCRIPTION["security"])
                scope = "".join(security[0]["key"]) if security else None
                yield Route(operation["operationId"], method.upper(), path, scope)


IN_A_FLEET = ("listHosts", "drainHost", "undrainHost", "moveSandbox", "collectLayers")
ROUTES = {route.name: route for route in _routes()}
