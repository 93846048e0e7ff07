"""mayfly-image pulls as `docker pull` does, from a registry on loopback that has its faults."""

import base64
import json
import subprocess
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.e2e.agents import MAYFLY, clean_environment
from tests.e2e.images import OCI, layer, write_layout
from tests.e2e.outside import running

HELPER = """#!/bin/sh
[ "$1 $(cat)" = "get {}" ] || {{ echo credentials not found in native keychain; exit 1; }}
echo '{{"Username": "me", "Secret": "a:secret"}}'
"""


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        registry, name = self.server, self.path.rpartition("/")[2]
        digest = registry.digest if name == "latest" else name
        blob = registry.blobs / digest.removeprefix("sha256:")
        if registry.login and self.headers["Authorization"] != f"Basic {registry.login}":
            return self.answer(401, b"", {"WWW-Authenticate": 'Basic realm="test"'})
        if not name:
            return self.answer(200, b"{}")
        if not blob.exists():
            return self.answer(404, b"")
        body = blob.read_bytes()
        fault = registry.faults.pop(0) if registry.faults and len(body) > 5000 else None
        if fault == "cut":
            return self.answer(200, body[:3000], {"Content-Length": len(body)})
        return self.answer(fault or 200, body, {"Content-Type": f"{OCI}manifest.v1+json"})

    def answer(self, status, body, fields=None):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | (fields or {})).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def registry(tmp_path):
    write_layout(tmp_path / "layout", [layer({"file": b"content"})])
    with running(ThreadingHTTPServer(("127.0.0.1", 0), Handler)) as server:
        index = json.loads((tmp_path / "layout/index.json").read_text())
        server.digest, server.address = index["manifests"][0]["digest"], f"127.0.0.1:{server.port}"
        server.blobs, server.login, server.faults = tmp_path / "layout/blobs/sha256", None, []
        yield server


@pytest.fixture
def pull(registry, tmp_path):
    def run(name="app", **docker_config):
        (tmp_path / ".docker").mkdir(exist_ok=True)
        (tmp_path / ".docker/config.json").write_text(json.dumps(docker_config))
        env = clean_environment(tmp_path, HOME=tmp_path, XDG_RUNTIME_DIR=tmp_path, DOCKER_CONFIG="")
        env["PATH"] += f":{tmp_path}"
        program = MAYFLY.with_name("mayfly-image")
        command = [program, f"{registry.address}/{name}", tmp_path / "disk", str(8 << 20)]
        return subprocess.run(command, env=env, capture_output=True, text=True)

    return run


def test_a_digest_wins_over_the_tag_beside_it(registry, pull):
    done = pull(f"app:moved@{registry.digest}")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["digests"][0] == registry.digest


def test_a_download_that_breaks_off_is_made_again_and_a_missing_image_is_not(registry, pull):
    registry.faults = ["cut", 503]
    done = pull()
    assert (done.returncode, registry.faults) == (0, []), done.stderr
    missing = pull("app:missing")
    assert (missing.returncode, "again" in missing.stderr) == (1, False), missing.stderr


def test_the_login_comes_from_dockers_credential_helper(registry, pull, tmp_path):
    registry.login = base64.b64encode(b"me:a:secret").decode()
    for name, server in [("right", registry.address), ("other", "other.test")]:
        (tmp_path / f"docker-credential-{name}").write_text(HELPER.format(server))
        (tmp_path / f"docker-credential-{name}").chmod(0o755)
    for config in [
        {"credsStore": "right", "auths": {registry.address: {}}},
        {"credsStore": "other", "credHelpers": {registry.address: "right"}},
        {"auths": {registry.address: {"auth": registry.login}}},
    ]:
        done = pull(**config)
        assert done.returncode == 0, done.stderr
    assert "unauthorized" in pull(credsStore="other").stderr


def test_a_public_image_needs_no_working_helper(pull):
    done = pull(credsStore="uninstalled")
    assert (done.returncode, "docker-credential-uninstalled" in done.stderr) == (0, True)
