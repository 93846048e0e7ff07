"""An interpreter in a guest that tries the network, so that each try costs no new process."""

import json

PRELUDE = r"""
import http.client, json, socket, ssl, struct

resolver = open("/etc/resolv.conf").read().partition("nameserver")[2].split()[0]
address_of = socket.gethostbyname
unverified = ssl._create_unverified_context()


def attempt(action, *arguments, **options):
    "Its result, or FAILED. Running out of time is not how a refusal may look."
    try:
        return action(*arguments, **options)
    except TimeoutError:
        raise
    except (OSError, http.client.HTTPException):
        return "FAILED"


def dial(host, port):
    return socket.create_connection((host, port), timeout=120)


def request(connection, name):
    connection.sendall(f"GET / HTTP/1.1\r\nHost: {name}\r\n\r\n".encode())
    response = http.client.HTTPResponse(connection)
    response.begin()
    response.read()
    return response.status


def get(host, port, name=None, tls=False):
    "The status, when it connects to `host` and presents `name`."
    def fetch():
        connection = dial(host, port)
        if tls:
            connection = unverified.wrap_socket(connection, server_hostname=name or host)
        with connection:
            return request(connection, name or host)
    return attempt(fetch)


def exchange(connection, text=""):
    connection.sendall(text.encode())
    return connection.recv(100).decode() or "FAILED"


def ask(name, kind, server=resolver):
    "The reply's code, and how many answers it has."
    labels = b"".join(bytes([len(each)]) + each.encode() for each in name.split("."))
    query = struct.pack("!6H", 7, 0x100, 1, 0, 0, 0) + labels + struct.pack("!BHH", 0, kind, 1)
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.settimeout(120)
        udp.sendto(query, (server, 53))
        _, flags, _, answers = struct.unpack_from("!4H", udp.recv(512))
    return flags & 15, answers
"""
FAILED = "FAILED"
# What a refused HTTP request may end in.
REFUSED = (403, FAILED)


class Prober:
    """`denied` has the reasons for what the last cell was refused, by destination."""

    def __init__(self, box, session=None):
        self.box = box
        self.session = session or box.call("POST", "/repl/sessions")["id"]
        if not session:
            self.run(PRELUDE)

    def run(self, code):
        cell = {"code": code, "timeout_ms": 300_000}
        reply = self.box.call("POST", f"/repl/sessions/{self.session}/run", json=cell)
        assert reply["exit_code"] == 0, reply
        assert sorted(reply["egress_denied"]) == sorted(reply["egress_reasons"])
        self.denied = reply["egress_reasons"]
        return reply["stdout"]

    def __call__(self, expression):
        return json.loads(self.run(f"print(json.dumps({expression}))"))

    def allow(self, *rules, **policy):
        return self.box.call("PUT", "/egress", json={"allow": rules, **policy})
