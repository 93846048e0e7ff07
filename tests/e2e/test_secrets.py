"""A secret reaches its hosts, and nothing else: not the guest, a file, a log or a reply."""

import base64
import contextlib
import errno
import gzip
import http.server
import json
import os
import secrets
from urllib.parse import quote

import pytest

import mayfly
from tests.e2e import agents
from tests.e2e.agents import accepted
from tests.e2e.outside import API, IMPOSTOR, OTHER, Site, running
from tests.e2e.probes import REFUSED, Prober

BEARER = 'curl -sSf -H "Authorization: Bearer $TOKEN"'
PIECE_BYTES = 16 << 20


@pytest.fixture
def value():
    return secrets.token_hex(16)


@pytest.fixture
def holder(agent, outside, site, tls_site, value):
    """A sandbox whose TOKEN is for API and IMPOSTOR, and which may reach OTHER too."""
    allow = [f"{host}:{tls_site.port}" for host in (API, OTHER, IMPOSTOR)] + [f"{API}:{site.port}"]
    token = {"name": "TOKEN", "value": value, "hosts": [API, IMPOSTOR]}
    with agent.create(egress={"allow": allow}, secrets=[token]) as box:
        outside.introduce_to(box)
        box.placeholder = box.out('printf %s "$TOKEN"')
        yield box


class Repeater(http.server.BaseHTTPRequestHandler):
    """Sends back the request's Authorization, in the way that the path names."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        heard = self.headers["Authorization"]
        self.server.requests.append((self.path, self.headers))
        status, fields, body = 200, {}, heard.encode()
        if self.path == "/401":
            status, fields = 401, {"WWW-Authenticate": heard}
        elif self.path == "/redirect":
            status, fields = 302, {"Location": "/login?with=" + quote(heard, safe="")}
        elif self.path == "/gzip":
            fields, body = {"Content-Encoding": "gzip"}, gzip.compress(body)
        elif self.path == "/chunks":
            fields = {"Transfer-Encoding": "chunked"}
            body = b"".join(b"1\r\n%c\r\n" % byte for byte in body) + b"0\r\n\r\n"
        self.send_response_only(status)
        if self.path != "/chunks":
            fields["Content-Length"] = len(body)
        for name, text in fields.items():
            self.send_header(name, text)
        self.end_headers()
        self.wfile.write(body)


def basic(user, password):
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def pieces_of(path):
    """They overlap, and leave out holes: the emulated host's disk is mostly one."""
    with path.open("rb") as file:
        fd, position = file.fileno(), 0
        while True:
            try:
                position = os.lseek(fd, position, os.SEEK_DATA)
            except OSError as error:
                if error.errno == errno.ENXIO:
                    return
                raise
            size = min(os.lseek(fd, position, os.SEEK_HOLE) - position, PIECE_BYTES)
            yield os.pread(fd, size + 100, position)
            position += size


def found_in_files(agent, texts):
    """Those of `texts` that are in the agent's log, or anywhere in its state folder."""
    found = set()
    for path in [agent.log, *agent.state.rglob("*")]:
        with contextlib.suppress(FileNotFoundError):
            for piece in pieces_of(path) if path.is_file() else []:
                found |= {text for text in texts - found if text.encode() in piece}
    return found


def test_its_host_gets_the_value_from_every_client_and_others_the_placeholder(
    holder, site, tls_site, value
):
    assert holder.info["secrets"] == [{"name": "TOKEN", "hosts": [API, IMPOSTOR]}]
    api = f"{API}:{tls_site.port}"
    refs = "/private.git/info/refs?service=git-upload-pack"
    tls_site.pages[refs] = ("text/plain", b"")
    holder.out(f"""set -e
        {BEARER} https://{api}/bearer https://{api}/again
        curl -sSf -u "me:$TOKEN" https://{api}/basic
        git ls-remote "https://git:$TOKEN@{api}/private.git"
        node -e 'https.get("https://{api}/node", {{auth: `node:${{process.env.TOKEN}}`}},
                           (reply) => process.exit(reply.statusCode - 200))'
        {BEARER} --cacert ca.pem https://{OTHER}:{tls_site.port}/other
        {BEARER} http://{API}:{site.port}/plain
    """)
    guest = Prober(holder)
    guest.run(f"""
import os
connection = http.client.HTTPSConnection({API!r}, {tls_site.port})
connection.request("GET", "/python", headers={{"Authorization": os.environ["TOKEN"]}})
connection.getresponse().read()
""")
    expected = {
        "/bearer": f"Bearer {value}",
        "/again": f"Bearer {value}",
        "/basic": basic("me", value),
        refs: basic("git", value),
        "/node": basic("node", value),
        "/python": value,
        "/other": f"Bearer {holder.placeholder}",
    }
    assert tls_site.authorizations().items() >= expected.items()
    assert site.authorizations() == {"/plain": f"Bearer {holder.placeholder}"}

    # Neither a later request for another host, nor a server with the wrong certificate, gets any.
    assert guest(f"attempt(request, connection.sock, {OTHER!r})") in REFUSED
    reply = holder.exec(f"{BEARER} https://{IMPOSTOR}:{tls_site.port}/")
    assert reply["exit_code"] != 0
    assert "certificate" in reply["egress_reasons"][f"{IMPOSTOR}:{tls_site.port}"]
    assert tls_site.requests == []


def test_a_server_that_repeats_it_shows_the_guest_the_placeholder(holder, outside, value):
    with running(Site(outside.tls)) as server:
        server.RequestHandlerClass = Repeater
        holder.call("PUT", "/egress", json={"allow": [f"{API}:{server.port}"]})
        api = f"https://{API}:{server.port}"
        shown = "-w '|%header{www-authenticate}%header{location}\\n'"
        seen = holder.out(f"""
            curl -sS --compressed {shown} -H "Authorization: Bearer $TOKEN" \\
                {api}/body {api}/gzip {api}/chunks {api}/401 {api}/redirect
            curl -sS {shown} -u "$TOKEN:x-oauth-basic" {api}/basic""")
        assert server.authorizations()["/gzip"] == f"Bearer {value}"
    bearer = f"Bearer {holder.placeholder}"
    assert seen.splitlines() == [
        *[f"{bearer}|"] * 3,
        f"{bearer}|{bearer}",
        f"{bearer}|/login?with={quote(bearer)}",
        basic(holder.placeholder, "x-oauth-basic") + "|",
    ]


def test_other_hosts_are_still_trusted_wherever_the_image_keeps_its_bundle(holder, tls_site):
    bundle, red_hats = "/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"
    urls = f"https://{API}:{tls_site.port}/ https://{OTHER}:{tls_site.port}/"
    for arrange in (
        f"cp ca.pem /opt/all.pem && ln -sf /opt/all.pem {bundle}",
        f"rm {bundle} && install -D -m 644 ca.pem {red_hats}",
    ):
        # A guest is given the authority each time that it is restored.
        holder.out(f"chmod 644 ca.pem && {arrange}")
        with holder.fork() as restored:
            assert restored.out(f"{BEARER} {urls}") == "hellohello"


def test_it_outlasts_a_pause_and_a_fork_but_is_in_no_snapshot_or_file(
    agent, holder, tls_site, value
):
    def sent_by(box, flags=""):
        box.out(f"{BEARER} {flags} https://{API}:{tls_site.port}/")
        return tls_site.authorizations()["/"].removeprefix("Bearer ")

    assert sent_by(holder) == value
    # Made in the guest and kept in its memory alone, as a secret that had leaked would be.
    marker = holder.out("head -c 16 /dev/urandom | sha1sum | cut -c -32 | tee /dev/shm/marker")
    snapshot = holder.call("POST", "/snapshots")["id"]
    with holder.fork() as fork:
        assert sent_by(fork) == value
    with agent.create(from_snapshot=snapshot) as restored:
        assert restored.info["secrets"] == []
        assert sent_by(restored, "--cacert ca.pem") == holder.placeholder
    another = {"name": "TOKEN", "value": "another value", "hosts": [API]}
    with agent.create(from_snapshot=snapshot, secrets=[another]) as restored:
        assert sent_by(restored) == "another value"

    replies = [holder.call("POST", "/pause"), accepted(agent.http.get("/v1/sandboxes"))]
    replies.append(accepted(agent.http.get("/v1/audit", params={"sandbox": holder.id})))
    assert value not in json.dumps(replies)
    assert replies[-1][0]["secrets"] == holder.info["secrets"]
    spellings = {value, value.encode().hex(), base64.b64encode(value.encode()).decode()[:40]}
    assert found_in_files(agent, {marker.strip(), *spellings}) == {marker.strip()}

    assert sent_by(holder) == value
    accepted(agent.http.delete(f"/v1/snapshots/{snapshot}"))


def test_no_error_quotes_a_value(agent, value):
    token = {"name": "TOKEN", "value": value, "hosts": [API]}
    good = json.dumps({"secrets": [token]})
    wrong = [{"value": f"{value}\r\nX: y"}, {"value": [value]}, {"hosts": []}, {"name": "A=B"}]
    for body in [
        *(json.dumps({"secrets": [token | change]}) for change in wrong),
        json.dumps({"secrets": [token, token]}),
        json.dumps({"secrets": [token], "env": {"TOKEN": value}}),
        json.dumps({"secrets": {"TOKEN": value}}),
        good.replace(value, f"{value}\n"),
        good.replace(value, f"{value}\\q"),
        good.partition(value)[0] + value,
    ]:
        response = agent.http.post("/v1/sandboxes", content=body)
        assert response.status_code == 400, body
        assert value not in response.text


def test_a_call_takes_it_from_the_callers_variable_or_from_the_sdk(agent, tls_site, value):
    hosts = [f"{API}:{tls_site.port}", f"{OTHER}:{tls_site.port}"]
    code = f"echo $TOKEN; {BEARER} https://{hosts[0]}/0 https://{hosts[1]}/1"
    expected = {"/0": f"Bearer {value}", "/1": f"Bearer {value}"}

    run = ["run", "--template", "base", "--lang", "shell", "--timeout", 300, "-c", code]
    flags = [word for host in hosts for word in ("--allow", host, "--secret", f"TOKEN@{host}")]
    done = agents.mayfly(*run, *flags, env=agent.env | {"TOKEN": value})
    assert (done.returncode, tls_site.authorizations()) == (0, expected), done.stderr
    assert value.encode() not in done.stdout

    for flag, advice in [(f"UNSET@{API}", b"Export UNSET"), (f"A={value}@{API}", b"NAME@HOST")]:
        done = agent.cli("create", "--secret", flag)
        assert (done.returncode, advice in done.stderr) == (125, True)
        assert value.encode() not in done.stderr

    token = mayfly.Secret("TOKEN", value, hosts)
    assert value not in repr(token)
    with mayfly.Client(agent.url, agent.key) as client:
        options = {"template": "base", "language": "shell", "timeout_seconds": 300, "check": True}
        client.run(code, egress=mayfly.EgressPolicy(allow=hosts), secrets=[token], **options)
        assert tls_site.authorizations() == expected
        with pytest.raises(mayfly.CommandError, match=f"denied {API}: ") as failed:
            client.run(code, secrets=[vars(token)], **options)
        assert failed.value.result.egress_denied == [API, OTHER]
