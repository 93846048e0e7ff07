"""--share: a copy goes in before each call, and with :rw checked changes come back."""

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
        assert (first, tree(folder)) == ("./sub\n./sub/a.txt\n./sub/empty\none", before)
        (folder / "sub/a.txt").write_text("two")
        (folder / "sub/empty").rmdir()
        assert peer.shell(look)["structuredContent"]["stdout"] == "./sub\n./sub/a.txt\ntwo"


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
        # Neither can be saved, so the file that was moved has to stay.
        moved = peer.shell(f"cd '{folder}'; cat kept; mkfifo pipe; mkdir link; mv kept link/secret")
        notes += moved["content"][0]["text"]
        assert moved["structuredContent"]["stdout"] == "new"
    folders = dict.fromkeys([".git", ".git/hooks", "link", "made"])
    assert tree(folder) == folders | {"kept": "new", "sub": "file", "made/tool": "#!"}
    assert tree(folder.parent / "outside") == {"secret": "secret"}
    assert (folder / "kept").stat().st_mode & 0o7777 == 0o640
    assert (folder / "made/tool").stat().st_mode & 0o7100 == 0o100
    for refused in ("link/secret", ".git/hooks/pre-commit", "made/link", "pipe"):
        assert f"{refused} was not saved" in notes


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
