"""Runs in a guest for test_previews.py, on the guest's own loopback."""

import base64
import hashlib
import json
import queue
import select
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

news = queue.Queue()
state = {"heard": [], "listeners": 0}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def start(self, status, **fields):
        self.send_response(status)
        for name, value in fields.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()

    def send_json(self, value):
        body = json.dumps(value).encode()
        self.start(200, Content_Length=len(body))
        self.wfile.write(body)

    def do_GET(self):
        state["heard"].append(str(self.headers))
        self.body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        getattr(self, "on_" + self.path[1:], self.describe)()

    do_POST = do_PURGE = do_GET

    def describe(self):
        self.send_json({"line": self.requestline, "headers": dict(self.headers)})

    def on_state(self):
        self.send_json(state)

    def on_echo(self):
        self.start(200, Connection="close")
        self.wfile.write(self.body)

    def on_announce(self):
        news.put(self.body)
        self.start(204)

    def on_events(self):
        state["listeners"] += 1
        self.start(200, Content_Type="text/event-stream", Connection="close")
        while not select.select([self.connection], [], [], 0.02)[0]:
            if not news.empty():
                self.wfile.write(b"data: %s\n\n" % news.get())
        state["listeners"] -= 1

    def on_socket(self):
        """Answers one short message in upper case. It checks Origin as Tornado does."""
        if (origin := self.headers["Origin"]) and urlsplit(origin).netloc != self.headers["Host"]:
            self.start(403, Content_Length=0)
            return
        key = self.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        accept = base64.b64encode(hashlib.sha1(key.encode()).digest()).decode()
        self.start(101, Upgrade="websocket", Connection="Upgrade", Sec_WebSocket_Accept=accept)
        self.wfile.write(b"\x81\x05hello")
        size, mask = self.rfile.read(2)[1] & 0x7F, self.rfile.read(4)
        text = bytes(byte ^ mask[i % 4] for i, byte in enumerate(self.rfile.read(size)))
        self.wfile.write(bytes([0x81, size]) + text.upper() + b"\x88\x02\x03\xe8")
        self.close_connection = True

    def on_hostile(self):
        self.start(307, Content_Length=2, Set_Cookie="a=b", Location="/v1/keys")
        self.wfile.write(b"hiHTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}")

    def log_message(self, *_):
        pass


ThreadingHTTPServer(("127.0.0.1", 8000), Handler).serve_forever()
