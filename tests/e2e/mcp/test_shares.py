"""--share: a copy goes in before each call, and with :rw checked changes come back."""

import os
import subprocess

import pytest

from tests.e2e.mcp.wire import tools_of, wrapped


@pytest.fixture
def folder(tmp_path):
    shared = tmp_path / "my data"
    (shared / "sub/empty").mkdir(parents=True)
    (shared / "sub/a.txt").write_text("one")
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/secret").write_text("secret")
    (shared / "link").symlink_to(tmp_path / "outside")
    return shared


def tree(folder):
    entries = {str(path.relative_to(folder)): path for path in folder.rglob("*")}
    return {name: path.read_text() if path.is_file() else None for name, path in entries.items()}


@pytest.mark.parametrize("isolation", ["call", "session"])
def test_a_read_only_share_follows_the_host_and_never_changes_it(agent, folder, isolation):
    look = f"cd '{folder}'; find . -mindepth 1 | sort; cat sub/*.txt"
    with tools_of(agent, "--isolation", isolation, "--share", f"{folder}/").initialize() as peer:
        before = tree(folder)
        first = peer.shell(f"{look}; rm -r sub; touch new")["structuredContent"]["stdout"]
        assert (first, tree(folder)) == ("./link\n./sub\n./sub/a.txt\n./sub/empty\none", before)
        (folder / "sub/a.txt").write_text("two")
        (folder / "sub/empty").rmdir()
        assert peer.shell(look)["structuredContent"]["stdout"] == "./link\n./sub\n./sub/a.txt\ntwo"


@pytest.mark.parametrize("isolation", ["call", "session"])
def test_changes_come_back_but_only_inside_the_folder(agent, folder, isolation):
    (folder / "kept").write_text("old")
    (folder / "kept").chmod(0o640)
    changes = """
        printf new >kept; rm -r sub; printf file >sub
        mkdir -p made .git/hooks; printf x >.git/hooks/pre-commit
        ln -s /etc made/link; printf '#!' >made/tool; chmod 4755 made/tool
    """
    with tools_of(agent, "--isolation", isolation, "--share", f"{folder}:RW").initialize() as peer:
        notes = peer.shell(f"cd '{folder}'; {changes}")["content"][0]["text"]
        # The pipe cannot be saved, so nothing is deleted, and the link stays a link.
        moved = peer.shell(
            f"cd '{folder}'; cat kept; mkfifo pipe; rm link; mkdir link; mv kept link/secret"
        )
        notes += moved["content"][0]["text"]
        assert moved["structuredContent"]["stdout"] == "new"
    folders = dict.fromkeys([".git", ".git/hooks", "link", "made"])
    assert tree(folder) == folders | {"kept": "new", "sub": "file", "made/tool": "#!"}
    assert tree(folder.parent / "outside") == {"secret": "secret"}
    assert (folder / "kept").stat().st_mode & 0o7777 == 0o640
    assert (folder / "made/tool").stat().st_mode & 0o7100 == 0o100
    for refused in (".git/hooks/pre-commit", "made/link", "pipe"):
        assert f"{refused} was not saved" in notes


def test_a_commit_in_the_sandbox_keeps_links_and_the_result_names_what_is_left_out(agent, folder):
    git = "git -c user.name=a -c user.email=a@example.org -c safe.directory='*'"

    def on_host(line):
        return subprocess.check_output(f"{git} {line}", shell=True, cwd=folder, text=True)

    (folder / "inside").symlink_to("sub/a.txt")
    for line in ("init -q -b fix/config", "add -A", "commit -qm first"):
        on_host(line)
    (folder / ".env").write_text("KEY=mine")
    (folder / "notes").write_text("mine")
    (folder / "hook").write_text("my hook")
    os.mkfifo(folder / "sub/pipe")
    changes = f"""
        cat inside .env link/secret; printf two >sub/a.txt; {git} commit -qam second
        ln -s ../inside sub/new; ln -s . here; ln -s here/.. up; ln -s .git/config settings
        echo theirs >.env; mv notes notes.log; mkdir bare; cp .git/HEAD bare
        mkdir -p .git/hooks; mv hook .git/hooks/pre-push
    """
    flags = ["--share", f"{folder}:rw", "--exclude", ".env", "--exclude", "*.log"]
    with tools_of(agent, *flags).initialize() as peer:
        result = peer.shell(f"cd '{folder}'; {changes}")
    notes = result["content"][0]["text"]

    assert result["structuredContent"]["stdout"] == "one"
    assert on_host("show --name-status --format=%s").split() == ["second", "M", "sub/a.txt"]
    assert (folder / "sub/new").read_text() == "two"
    assert [(folder / name).read_text() for name in (".env", "notes")] == ["KEY=mine", "mine"]
    assert (folder / "hook").read_text() == "my hook"
    for left_out in (".env (excluded)", "sub/pipe (not a file", "the link link leads to (outside"):
        assert left_out in notes
    for refused in ("up", "settings", "notes.log", "bare/HEAD"):
        assert f"/{refused} was not saved" in notes
        assert not os.path.lexists(folder / refused)


def test_where_both_sides_change_a_file_neither_version_is_lost(agent, folder, site):
    class Edit(dict):
        def get(self, _, page):
            (folder / "sub/a.txt").write_text("the user's")
            return page

    site.pages = Edit()
    host = f"host.mayfly.internal:{site.port}"
    with tools_of(agent, "--share", f"{folder}:rw", "--allow", host).initialize() as peer:
        result = peer.shell(f"curl -s {host}; printf the-model >'{folder}/sub/a.txt'")
    (beside,) = folder.glob("sub/a.txt.sandbox-*")
    assert ((folder / "sub/a.txt").read_text(), beside.read_text()) == ("the user's", "the-model")
    assert beside.name in result["content"][0]["text"]


def test_a_wrapped_server_cannot_write_in_a_read_only_share(agent, folder):
    with wrapped(agent, "--isolation", "call", "--share", folder).initialize() as peer:
        (folder / "sub/a.txt").write_text("two")
        assert peer.said("read", path=str(folder / "sub/a.txt")) == "two"
        assert peer.call("write", path=str(folder / "sub/a.txt"))["isError"]
