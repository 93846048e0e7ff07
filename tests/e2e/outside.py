"""What sandboxes under test take for the internet: servers on loopback, which record what comes."""

import contextlib
import http.server
import socketserver
import ssl
import struct
import subprocess
import threading

# These stand for 127.0.0.1 through add-host. The certificate names all but the last.
API, OTHER, INDEX, IMPOSTOR = (f"{each}.example.org" for each in ("api", "other", "index", "fake"))
BLOCKED_BY_OPERATOR = "banned.example.org"


@contextlib.contextmanager
def running(server):
    with server:
        server.port = server.server_address[1]
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()


class Resolver(socketserver.UDPServer):
    """Every name is 127.0.0.1, so whatever the gateway looks up stays on this machine."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            query, socket = self.request
            self.server.heard.append(query)
            question = query[12 : query.index(0, 12) + 5]
            count = int(question.endswith(b"\0\1\0\1"))
            head = query[:2] + struct.pack("!5H", 0x8180, 1, count, 0, 0)
            record = struct.pack("!3HIH4B", 0xC00C, 1, 1, 0, 4, 127, 0, 0, 1)
            socket.sendto(head + question + record * count, self.client_address)

    def __init__(self):
        super().__init__(("127.0.0.1", 0), self.Handler)
        self.heard = []


class Echo(socketserver.ThreadingTCPServer):
    """Sends its greeting, and then what it gets. `heard` has an entry for each connection."""

    daemon_threads = True
    request_queue_size = 512

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            self.server.heard.append(heard := bytearray())
            with contextlib.suppress(ConnectionError):
                self.request.sendall(self.server.greeting)
                while data := self.request.recv(65536):
                    heard += data
                    self.request.sendall(data)
            self.server.ended.append(heard)

    def __init__(self, greeting=b""):
        super().__init__(("127.0.0.1", 0), self.Handler)
        self.greeting, self.heard, self.ended = greeting, [], []


class Site(http.server.ThreadingHTTPServer):
    """Serves `pages`, by path, and "hello" elsewhere. A path under /private needs Authorization."""

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            self.server.requests.append((self.path, self.headers))
            kind, body = self.server.pages.get(self.path, ("text/plain", b"hello"))
            is_refused = self.path.startswith("/private") and "Authorization" not in self.headers
            is_missing = self.server.has_only_pages and self.path not in self.server.pages
            self.send_response_only(401 if is_refused else 404 if is_missing else 200)
            if is_refused:
                self.send_header("WWW-Authenticate", 'Basic realm="tests"')
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)

        def do_HEAD(self):
            self.do_GET()

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), self.Handler)
        self.tls, self.pages, self.requests, self.connections = tls, {}, [], 0
        self.has_only_pages = False

    def finish_request(self, request, client_address):
        self.connections += 1
        with contextlib.suppress(ConnectionError, ssl.SSLError):
            if self.tls:
                request = self.tls.wrap_socket(request, server_side=True)
            with request:
                super().finish_request(request, client_address)

    def authorizations(self):
        """Those that came since the last call, by path."""
        requests, self.requests = self.requests, []
        return {path: headers["Authorization"] for path, headers in requests}


class Outside:
    """The authority of the sites' certificate, and the settings that lead an agent to them."""

    def __init__(self, folder, resolver):
        def certify(stem, *flags):
            key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc"]
            files = ["-subj", f"/CN=test {stem}", "-out", f"{stem}.pem", "-keyout", f"{stem}.key"]
            command = ["openssl", "req", "-x509", *key, *files, *flags]
            subprocess.run(command, cwd=folder, check=True, capture_output=True)

        certify("ca", "-addext", "keyUsage=critical,keyCertSign")
        names = ["-addext", f"subjectAltName=DNS:{API},DNS:{OTHER},DNS:{INDEX}"]
        leaf = ["-addext", "basicConstraints=critical,CA:FALSE"]
        certify("site", "-CA", "ca.pem", "-CAkey", "ca.key", *names, *leaf)
        self.resolver = resolver
        self.ca_file = folder / "ca.pem"
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(folder / "site.pem", folder / "site.key")

    def flags(self):
        flags = ["--dns", f"127.0.0.1:{self.resolver.port}", "--egress-ca-file", self.ca_file]
        for name in (API, OTHER, INDEX, IMPOSTOR):
            flags += ["--add-host", f"{name}=127.0.0.1"]
        return flags

    def introduce_to(self, box):
        """Gives the guest the authority as /workspace/ca.pem."""
        box.call("PUT", "/fs", params={"path": "ca.pem"}, content=self.ca_file.read_bytes())
