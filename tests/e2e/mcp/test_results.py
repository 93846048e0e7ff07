"""Whichever part of a result a client shows, the model gets all of it, and it fits in a context."""

import base64
import json
import re

import httpx
import pytest

from tests.e2e.mcp.wire import tools_of

LIMIT = 48_000
PNG = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAA"
    "AABJRU5ErkJggg=="
)


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("out")


@pytest.fixture(scope="module")
def peer(agent, out):
    with tools_of(agent, "--isolation", "session", "--out", out).initialize() as session:
        yield session


def call(peer, tool, **arguments):
    result = peer.call(tool, **arguments)
    words = [item for item in result["content"] if item["type"] != "image"]
    assert len(json.dumps(result | {"content": words})) < LIMIT
    return result


def shell(peer, command):
    return call(peer, "run_shell", command=command, timeout_seconds=300)


def texts_of(result):
    return [item["text"] for item in result["content"] if item["type"] == "text"]


def fetch(url):
    return httpx.get(url, trust_env=False).raise_for_status()


def test_both_parts_have_the_value_and_the_notes(peer):
    result = call(peer, "run_code", code="6*7", timeout_seconds=300)
    assert (texts_of(result), result["structuredContent"]["value"]) == (["42\n"], "42")
    result = call(peer, "run_code", code="import os; os._exit(1)", timeout_seconds=300)
    assert "variables are gone" in texts_of(result)[0]
    assert "variables are gone" in result["structuredContent"]["notes"]


def test_a_saved_png_is_an_image_that_no_client_drops(peer, out):
    saved = shell(peer, f"echo {PNG} | base64 -d >chart.png; echo text >fake.png")
    for result in (saved, call(peer, "read_file", path="chart.png")):
        assert [item["data"] for item in result["content"] if item["type"] == "image"] == [PNG]
        assert "structuredContent" not in result
    assert "outputSchema" not in peer.tools()["run_shell"]
    assert (out / "chart.png").read_bytes() == base64.b64decode(PNG)
    assert not list(out.glob("plot*"))


def test_a_long_text_is_linked_and_read_in_parts(peer):
    whole = "".join(f"{number}\n" for number in range(1, 100_001))
    (made,) = shell(peer, "seq 100000 > big.txt")["structuredContent"]["files"]
    assert (made["path"], fetch(made["url"]).text) == ("big.txt", whole)

    read, offset = "", 0
    while True:
        part, *note = texts_of(call(peer, "read_file", path="big.txt", offset=offset))
        read += part
        if not note:
            break
        offset = int(re.search(r"read on with offset (\d+)", note[0])[1])
    assert read == whole
    assert texts_of(call(peer, "read_file", path="big.txt", offset=2, length=4))[0] == "2\n3\n"
    past = call(peer, "read_file", path="big.txt", offset=10**12)
    assert texts_of(past) == [f"[the file has {len(whole)} bytes]\n"]
    assert call(peer, "read_file", path="big.txt", offset=-1)["isError"]


def test_hundreds_of_files_are_all_within_reach(peer, out):
    result = shell(peer, "mkdir many; for n in {1..300}; do echo $n >many/$n.txt; done")
    told = result["structuredContent"]
    assert len(told["files"]) + told["more_files"] == 300
    assert told["files_url"] in texts_of(result)[0]
    listed = {each["path"]: each["url"] for each in fetch(told["files_url"]).json()}
    assert (len(listed), fetch(listed["many/299.txt"]).text) == (300, "299\n")
    assert sorted(int(file.read_text()) for file in (out / "many").iterdir()) == [*range(1, 301)]


def test_the_worst_output_fits_too(peer):
    code = """if True:
        import sys
        print("\\x01" * 100_000)
        print("😀" * 100_000, file=sys.stderr)
        for n in range(60):
            open(f"{n}{'é' * 100}", "w").write("\\x02" * 1000)
        open("control", "w").write("\\x02" * 100_000)
    """
    result = call(peer, "run_code", code=code + "\n'\"' * 100_000", timeout_seconds=300)
    assert result["structuredContent"]["truncated"]
    assert "😀" * 100 in result["structuredContent"]["stderr"]
    assert texts_of(call(peer, "read_file", path="control"))[0].startswith("\x02" * 1000)
    assert texts_of(call(peer, "list_files"))[0].startswith("0é")


def test_tools_say_what_they_may_do(agent, peer):
    def hints(client, hint):
        return [name for name, tool in client.tools().items() if tool["annotations"][hint]]

    assert hints(peer, "readOnlyHint") == ["read_file", "list_files"]
    assert hints(peer, "destructiveHint") == ["run_code", "run_shell", "write_file"]
    assert hints(peer, "openWorldHint") == []
    with tools_of(agent).initialize() as throwaway:
        assert hints(throwaway, "destructiveHint") == []
    with tools_of(agent, "--allow", "example.org").initialize() as connected:
        assert hints(connected, "openWorldHint") == ["run_code", "run_shell"]
