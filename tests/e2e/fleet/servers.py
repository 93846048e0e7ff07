"""etcd and an S3 server on loopback, and links to them that a test can break."""

import contextlib
import json
import socket
import socketserver
import subprocess
import threading

import httpx

from tests.e2e.agents import ROOT, clean_environment, wait_for

KEYS = {"AWS_ACCESS_KEY_ID": "tester", "AWS_SECRET_ACCESS_KEY": "only/for+tests"}


def free_ports(count):
    with contextlib.ExitStack() as stack:
        taken = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in taken]


def make_certificate(folder):
    """One file with a key and its certificate, which is for 127.0.0.1 and its own authority."""
    command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    command += ["-nodes", "-subj", "/CN=fleet", "-addext", "subjectAltName=IP:127.0.0.1"]
    command += ["-keyout", folder / "key", "-out", folder / "certificate"]
    subprocess.run(command, check=True, capture_output=True)
    both = folder / "both.pem"
    both.write_text((folder / "certificate").read_text() + (folder / "key").read_text())
    return both


@contextlib.contextmanager
def _serving(folder, command, is_ready):
    folder.mkdir(exist_ok=True)
    log, env = folder / "log", clean_environment(folder, HOME=folder)
    with log.open("w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, env=env, cwd=folder)

    def has_started():
        assert process.poll() is None, log.read_text()
        with contextlib.suppress(httpx.TransportError):
            return is_ready()

    try:
        wait_for(has_started, f"{command[0]} to start", every=0.3)
        yield
    finally:
        process.kill()
        process.wait()


@contextlib.contextmanager
def etcd(folder, pem):
    """Gives its plain port, and one that wants TLS and a client's certificate."""
    plain, secure, peers = free_ports(3)
    clients = f"http://127.0.0.1:{plain},https://127.0.0.1:{secure}"
    peer = f"http://127.0.0.1:{peers}"
    command = ["etcd", "--data-dir", folder / "data", "--initial-cluster", f"default={peer}"]
    command += ["--listen-client-urls", clients, "--advertise-client-urls", clients]
    command += ["--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer]
    command += [
        "--cert-file",
        pem,
        "--key-file",
        pem,
        "--trusted-ca-file",
        pem.with_name("certificate"),
    ]
    health = f"http://127.0.0.1:{plain}/health"
    with _serving(folder, command, lambda: httpx.get(health, trust_env=False).is_success):
        yield plain, secure


class Bucket:
    def __init__(self, port):
        self.port = port

    def request(self, method, query=""):
        """curl signs it, and so checks the server apart from our own signing."""
        options = ["--silent", "--fail", "--noproxy", "*", "--request", method]
        options += ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", ":".join(KEYS.values())]
        options += ["--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]
        url = f"http://127.0.0.1:{self.port}/layers{query}"
        return subprocess.run(["curl", *options, url], capture_output=True, text=True)

    def count(self):
        listing = self.request("GET", "?list-type=2")
        assert listing.returncode == 0
        return listing.stdout.count("<Key>")


@contextlib.contextmanager
def s3(folder):
    """Gives its bucket, "layers"."""
    installer = [ROOT / "scripts/servers", "seaweedfs"]
    programs = subprocess.run(installer, check=True, stdout=subprocess.PIPE, text=True).stdout
    access, secret = KEYS.values()
    user = {"name": "tester", "credentials": [{"accessKey": access, "secretKey": secret}]}
    folder.mkdir()
    (folder / "users").write_text(json.dumps({"identities": [user | {"actions": ["Admin"]}]}))

    parts = [
        f"{part}.port{kind}"
        for part in ("s3", "master", "volume", "filer")
        for kind in ("", ".grpc")
    ]
    ports = free_ports(len(parts))
    command = [f"{programs.strip()}/weed", "server", "-s3", f"-dir={folder}", "-s3.config=users"]
    command += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]
    command += ["-s3.port.iceberg=0", "-volume.max=20", "-master.volumeSizeLimitMB=512"]
    command += ["-volume.minFreeSpace=0", "-filer.localSocket=filer", "-s3.localSocket=s3"]
    command += [f"-{part}={port}" for part, port in zip(parts, ports, strict=True)]
    bucket = Bucket(ports[0])
    with _serving(folder, command, lambda: bucket.request("PUT").returncode == 0):
        yield bucket


class Link(socketserver.ThreadingTCPServer):
    """Carries connections to a port, unless it is cut."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), None)
        self.target, self.port = target, self.server_address[1]
        self.is_cut, self.open = False, set()
        # How many of the next large replies get a bit flipped.
        self.to_damage = 0

    def finish_request(self, client, _):
        if self.is_cut:
            return
        with socket.create_connection(("127.0.0.1", self.target)) as server:
            self.open.add(client)
            threading.Thread(target=self._pour, args=(client, server, False), daemon=True).start()
            self._pour(server, client, True)
            self.open.discard(client)

    def _pour(self, source, sink, is_from_server):
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            carried, may_damage = 0, False
            while piece := source.recv(65536):
                # An agent reuses its connections, so one carries many replies.
                if is_from_server and piece.startswith(b"HTTP/1.1 "):
                    carried, may_damage = 0, self.to_damage > 0
                carried += len(piece)
                if may_damage and carried > 20000:
                    piece, may_damage = piece[:-1] + bytes([piece[-1] ^ 1]), False
                    self.to_damage -= 1
                sink.sendall(piece)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_WR)

    @contextlib.contextmanager
    def cut(self):
        self.is_cut = True
        for client in list(self.open):
            with contextlib.suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)
        try:
            yield
        finally:
            self.is_cut = False
