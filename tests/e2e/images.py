"""Tiny container images, and a registry on loopback to push them to."""

import contextlib
import hashlib
import io
import json
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

from tests.e2e.agents import clean_environment, wait_for

OCI = "application/vnd.oci.image."


def layer(entries):
    """By path: a file's bytes, a link's target, or None for a folder."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        for path, content in entries.items():
            entry = tarfile.TarInfo(path)
            entry.mode = 0o755
            if content is None:
                entry.type = tarfile.DIRTYPE
            elif isinstance(content, str):
                entry.type, entry.linkname = tarfile.SYMTYPE, content
            else:
                entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content) if entry.size else None)
    return packed.getvalue()


def busybox():
    """The entries of a system with neither Python nor a C library."""
    program = Path(shutil.which("busybox")).read_bytes()
    names = ["sh", "cat", "id", "ls", "mkdir", "touch", "nproc", "wget", "grep"]
    return {"bin/busybox": program} | {f"bin/{name}": "busybox" for name in names}


def digest_of(content):
    return "sha256:" + hashlib.sha256(content).hexdigest()


def write_layout(folder, layers, **config):
    """Returns its name as skopeo spells it."""
    (folder / "blobs/sha256").mkdir(parents=True)

    def blob(kind, content):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        (folder / "blobs" / digest_of(content).replace(":", "/")).write_bytes(content)
        return {"mediaType": OCI + kind, "digest": digest_of(content), "size": len(content)}

    settings = {"architecture": "amd64", "os": "linux", "config": config}
    settings["rootfs"] = {"type": "layers", "diff_ids": list(map(digest_of, layers))}
    manifest = {
        "schemaVersion": 2,
        "config": blob("config.v1+json", settings),
        "layers": [blob("layer.v1.tar", each) for each in layers],
    }
    index = {"schemaVersion": 2, "manifests": [blob("manifest.v1+json", manifest)]}
    (folder / "index.json").write_text(json.dumps(index))
    (folder / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')
    return f"oci:{folder}"


def empty_disk(folder, size):
    disk = folder / "empty.ext4"
    program = shutil.which("mke2fs", path="/usr/sbin:/sbin")
    subprocess.run([program, "-q", "-t", "ext4", "-b", "4096", disk, size], check=True)
    return disk.read_bytes()


class Registry:
    def __init__(self, folder, address):
        self.folder, self.address = folder, address

    def push(self, image, name):
        """Returns its bare name there, and the digest of its manifest."""
        pushed, digest = f"{self.address}/{name}", self.folder / "digest"
        options = ["--quiet", "--dest-tls-verify=false", "--digestfile", digest]
        command = ["skopeo", "--insecure-policy", "copy", *options, image, f"docker://{pushed}"]
        subprocess.run(command, check=True, env=clean_environment(self.folder))
        return pushed, digest.read_text()


@contextlib.contextmanager
def registry(folder):
    folder.mkdir()
    storage = {"filesystem": {"rootdirectory": str(folder)}}
    config = {"version": 0.1, "storage": storage, "http": {"addr": "127.0.0.1:0"}}
    (folder / "config.yml").write_text(json.dumps(config))
    log = folder / "log"
    command = ["docker-registry", "serve", folder / "config.yml"]
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as server:

        def address():
            assert server.poll() is None, log.read_text()
            return re.search(r"listening on (127\.0\.0\.1:\d+)", log.read_text())

        try:
            yield Registry(folder, wait_for(address, "the registry to listen")[1])
        finally:
            server.terminate()
