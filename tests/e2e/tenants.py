"""A tenant of the shared agent, which takes away all that it made when its block ends."""

import httpx

from tests.e2e.agents import DEADLINE_SECONDS

ALL_SCOPES = ["run", "sandboxes", "egress", "admin"]


class Tenant:
    def __init__(self, agent, name, scopes=ALL_SCOPES):
        made = agent.http.post("/v1/keys", json={"tenant": name, "scopes": scopes})
        assert made.status_code == 201, made.text
        self.agent, self.name, self.scopes = agent, name, scopes
        self.key, self.key_id = made.json()["key"], made.json()["id"]
        self.http = httpx.Client(
            base_url=agent.url,
            headers={"Authorization": f"Bearer {self.key}"},
            timeout=DEADLINE_SECONDS,
            trust_env=False,
        )

    def get(self, path, **query):
        response = self.http.get(path, params=query)
        assert response.status_code == 200, response.text
        return response.json()

    def post(self, path, **fields):
        response = self.http.post(path, json=fields)
        assert response.is_success, response.text
        return response.json()

    def delete(self, path):
        response = self.http.delete(path)
        assert response.status_code in (204, 404), response.text

    def create(self, **fields):
        """The id of a new sandbox, which a slow host does not outlast."""
        return self.post("/v1/sandboxes", **{"template": "base", "persistent": True} | fields)["id"]

    def clear(self, keep=()):
        for kind in ("/v1/sandboxes", "/v1/snapshots"):
            for each in self.get(kind):
                if each["id"] not in keep:
                    self.delete(f"{kind}/{each['id']}")

    def revoke(self):
        self.http.close()
        assert self.agent.http.delete(f"/v1/keys/{self.key_id}").status_code == 204

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if "sandboxes" in self.scopes:
            self.clear()
        self.revoke()
