"""pip and npm, against an index of tiny packages on loopback."""

import base64
import hashlib
import io
import json
import tarfile
import zipfile

import pytest

from tests.e2e.outside import INDEX


def python_index():
    wheel, name = io.BytesIO(), "tiny-1.0-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        info = "tiny-1.0.dist-info"
        archive.writestr("tiny.py", "answer = 42\n")
        archive.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr(f"{info}/RECORD", "tiny.py,,\n")
    return {
        "/simple/tiny/": ("text/html", f'<!DOCTYPE html><a href="/{name}">{name}</a>'.encode()),
        f"/{name}": ("application/octet-stream", wheel.getvalue()),
    }


def node_index(url):
    tarball, manifest = io.BytesIO(), {"name": "tiny", "version": "1.0.0"}
    files = {"package.json": json.dumps(manifest), "index.js": "exports.answer = 42\n"}
    with tarfile.open(fileobj=tarball, mode="w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(f"package/{name}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    digest = base64.b64encode(hashlib.sha512(tarball.getvalue()).digest()).decode()
    manifest["dist"] = {"tarball": f"{url}/tiny.tgz", "integrity": f"sha512-{digest}"}
    listing = {"name": "tiny", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": manifest}}
    return {
        "/tiny": ("application/json", json.dumps(listing).encode()),
        "/tiny.tgz": ("application/octet-stream", tarball.getvalue()),
    }


@pytest.mark.parametrize(
    ("install", "use"),
    [
        (
            "pip install --index-url $URL/simple --cert ca.pem tiny",
            "python3 -c 'import tiny; print(tiny.answer)'",
        ),
        (
            "npm install --registry $URL --cafile ca.pem --no-audit tiny",
            "node -p 'require(\"tiny\").answer'",
        ),
    ],
    ids=["pip", "npm"],
)
def test_an_install_says_what_it_lacks_and_works_once_that_is_allowed(
    box, outside, tls_site, install, use
):
    env = {"URL": f"https://{INDEX}:{tls_site.port}"}
    tls_site.pages = python_index() | node_index(env["URL"])
    outside.introduce_to(box)

    box.call("PUT", "/egress", json={})
    refused = box.exec(install, env=env)
    assert (refused["exit_code"], refused["egress_denied"]) == (1, [INDEX]), refused
    assert INDEX in refused["egress_reasons"][INDEX]
    assert tls_site.connections == 0

    box.call("PUT", "/egress", json={"allow": [f"{INDEX}:{tls_site.port}"]})
    installed = box.exec(install, env=env)
    assert (installed["exit_code"], installed["egress_denied"]) == (0, []), installed
    assert box.out(use) == "42\n"
