"""A client that does a bit of everything, and remembers what the agent acknowledged.

It uses the standard library alone, so that it also runs inside the emulated host.
"""

import http.client
import json
import random
from urllib.parse import urlsplit

PATIENCE = 600
MAX_SANDBOXES = 2
MAX_SNAPSHOTS = 2
CUT_OFF = (ConnectionError, http.client.HTTPException)


def request(url, key, method, path, body=None):
    """The status and the reply. A body that is not bytes is sent as JSON."""
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=PATIENCE)
    data = body if body is None or isinstance(body, bytes) else json.dumps(body)
    try:
        connection.request(method, "/v1" + path, data, {"Authorization": f"Bearer {key}"})
        response = connection.getresponse()
        content = response.read()
        is_json = content and response.headers["Content-Type"] == "application/json"
        return response.status, json.loads(content) if is_json else content
    finally:
        connection.close()


def call(*arguments):
    status, reply = request(*arguments)
    assert status < 300, (arguments[2:], status, reply)
    return reply


class Client:
    """A tenant of its own. Each sandbox and snapshot holds a mark, in an unsynced file."""

    def __init__(self, agent, seed):
        self.agent = agent
        self.random = random.Random(seed)
        fields = {"tenant": f"client-{seed}", "scopes": ["run", "sandboxes", "admin"]}
        self.key = call(agent.url, agent.key, "POST", "/keys", fields)["key"]
        self.sandboxes = {}
        self.snapshots = {}
        self.paused = set()
        self.keys = {}
        self.deleted = []
        self.revoked = []
        # What the request that was cut off was about, and the mark that it may have written.
        self.in_doubt = self.doubtful_mark = None
        self.steps = 0

    def call(self, method, path, body=None):
        return call(self.agent.url, self.key, method, path, body)

    def work(self, goes_on):
        while goes_on():
            self.step()
            self.in_doubt = self.doubtful_mark = None
            self.steps += 1

    def step(self):
        if not self.sandboxes:
            return self.create()
        box = self.random.choice(list(self.sandboxes))
        choices = [self.write, self.read, self.pause, self.snapshot] * 2 + [self.change_keys]
        choices += [self.fork, self.create] if len(self.sandboxes) < MAX_SANDBOXES else [self.kill]
        return self.random.choice(choices)(box)

    def create(self, _=None):
        snapshot = self.random.choice([None, *self.snapshots])
        fields = {"template": "base", "from_snapshot": snapshot, "persistent": True}
        self.sandboxes[self.call("POST", "/sandboxes", fields)["id"]] = self.snapshots.get(snapshot)

    def write(self, box):
        self.in_doubt, self.doubtful_mark = box, self.random.randbytes(8).hex().encode()
        self.call("PUT", f"/sandboxes/{box}/fs?path=mark", self.doubtful_mark)
        self.sandboxes[box] = self.doubtful_mark
        self.paused.discard(box)

    def mark_in(self, path, fields):
        reply = self.call("POST", path, fields | {"timeout_seconds": PATIENCE})
        assert not reply["timed_out"]
        return reply["stdout"].encode() or None

    def mark_of(self, box):
        mark = self.mark_in(f"/sandboxes/{box}/exec", {"cmd": "cat mark"})
        self.paused.discard(box)
        return mark

    def read(self, box):
        self.in_doubt = box
        assert self.mark_of(box) == self.sandboxes[box]

    def pause(self, box):
        self.in_doubt = box
        self.call("POST", f"/sandboxes/{box}/pause")
        self.paused.add(box)

    def snapshot(self, box):
        if len(self.snapshots) == MAX_SNAPSHOTS:
            self.drop_snapshot(next(iter(self.snapshots)))
        self.snapshots[self.call("POST", f"/sandboxes/{box}/snapshots")["id"]] = self.sandboxes[box]

    def drop_snapshot(self, snapshot):
        fields = {"code": "cat mark", "language": "shell", "from_snapshot": snapshot}
        assert self.mark_in("/run", fields) == self.snapshots[snapshot]
        del self.snapshots[snapshot]
        self.delete(f"/snapshots/{snapshot}")

    def fork(self, box):
        (child,) = self.call("POST", f"/sandboxes/{box}/fork", {"ttl_seconds": 86400})["children"]
        self.sandboxes[child["id"]] = self.sandboxes[box]

    def kill(self, box):
        del self.sandboxes[box]
        self.delete(f"/sandboxes/{box}")

    def delete(self, path):
        self.call("DELETE", path)
        self.deleted.append(path)

    def change_keys(self, _):
        if self.keys:
            name, key = self.keys.popitem()
            self.call("DELETE", f"/keys/{name}")
            self.revoked.append(key)
        made = self.call("POST", "/keys")
        self.keys[made["id"]] = made["key"]

    def check_after_crash(self, vms_survive):
        """Everything that was acknowledged holds. What was not, and is there, is deleted."""
        url = self.agent.url
        for key in self.keys.values():
            assert request(url, key, "GET", "/me")[0] == 200
        while self.revoked:
            assert request(url, self.revoked.pop(), "GET", "/me")[0] == 401
        while self.deleted:
            assert request(url, self.key, "GET", self.deleted.pop())[0] == 404
        for kind, known in [("sandboxes", self.sandboxes), ("snapshots", self.snapshots)]:
            listed = {each["id"] for each in self.call("GET", f"/{kind}")}
            assert listed >= set(known), kind
            for stranger in listed - set(known):
                self.delete(f"/{kind}/{stranger}")

        for box, mark in list(self.sandboxes.items()):
            info = self.call("GET", f"/sandboxes/{box}")
            if box in self.paused and box != self.in_doubt:
                assert info["status"] == "paused", info
            elif not vms_survive and info["status"] == "failed":
                self.kill(box)
                continue
            found = self.sandboxes[box] = self.mark_of(box)
            assert found == mark or (box == self.in_doubt and found == self.doubtful_mark)
        self.in_doubt = self.doubtful_mark = None

    def clear(self):
        for snapshot in list(self.snapshots):
            self.drop_snapshot(snapshot)
        for box in list(self.sandboxes):
            self.read(box)
            self.kill(box)
