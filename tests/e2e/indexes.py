"""The pages of a package index that holds one package, tiny."""

import base64
import hashlib
import io
import json
import tarfile
import zipfile


def python_index(source="answer = 42\n", program="tiny"):
    wheel, name = io.BytesIO(), "tiny-1.0-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        info = "tiny-1.0.dist-info"
        archive.writestr("tiny.py", source)
        archive.writestr(f"{info}/entry_points.txt", f"[console_scripts]\n{program} = tiny:main\n")
        archive.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr(f"{info}/RECORD", "tiny.py,,\n")
    return {
        "/simple/tiny/": ("text/html", f'<!DOCTYPE html><a href="/{name}">{name}</a>'.encode()),
        f"/{name}": ("application/octet-stream", wheel.getvalue()),
    }


def node_index(url, source="exports.answer = 42\n"):
    tarball, manifest = (
        io.BytesIO(),
        {"name": "tiny", "version": "1.0.0", "bin": {"other-name": "index.js"}},
    )
    files = {"package.json": json.dumps(manifest), "index.js": source}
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
