"""`mayfly prune` and the cache's limit, on a cache of the test's own."""

import fcntl
import json
import math
import os
import time

import pytest

from tests.e2e.agents import Agent, clean_environment, mayfly, wait_for

MIB = 2**20
HOUR = 3600


class Cache:
    def __init__(self, home):
        self.folder = home / "mayfly"
        self.env = clean_environment(home / "state", XDG_CACHE_HOME=home)
        self.config = home / "state/config/mayfly/config.toml"

    def add(self, name, hours_old):
        entry = self.folder / name
        entry.mkdir(parents=True)
        (entry / "data").write_bytes(os.urandom(MIB))
        age(entry, hours_old)
        return entry

    def limit(self, mib):
        self.config.parent.mkdir(parents=True, exist_ok=True)
        self.config.write_text(f"cache-mib = {mib}")

    def prune(self):
        done = mayfly("prune", "--json", env=self.env)
        assert done.returncode == 0, done.stderr
        return [
            (each["name"], each["reason"]) for each in json.loads(done.stdout)["cache"]["removed"]
        ]


def age(entry, hours):
    then = time.time() - hours * HOUR
    os.utime(entry, (then, then))


def hashed(label, digit):
    return f"{label}-{digit * 16}"


@pytest.fixture
def cache(tmp_path):
    return Cache(tmp_path)


def test_a_missing_cache_is_an_empty_one(cache):
    assert mayfly("prune", env=cache.env).stdout.startswith(b"Freed 0 B")
    assert not cache.folder.exists()


def test_drafts_go_first_and_then_outdated_entries_by_their_last_use(cache):
    expected = [
        (hashed("snapshots/base-1024", "3") + ".draft-0a1b2c", "abandoned", 2),
        (hashed("image-base", "9") + ".pruned", "abandoned", 1),
        ("image-base.draft", "abandoned", 0),
        (hashed("image-code-interpreter", "0"), "outdated", 9),
        (hashed("snapshots/base-1024", "1"), "outdated", 8),
        (hashed("guest-kernel", "0"), "outdated", 7),
        (hashed("emulated-host", "0"), "outdated", 6),
    ]
    gone = [cache.add(name, hours) for name, _, hours in expected]
    latest = cache.add(hashed("snapshots/base-1024", "2"), 5)
    assert cache.prune() == [(name, reason) for name, reason, _ in expected]
    assert not any(entry.exists() for entry in gone)
    assert latest.exists()
    assert cache.prune() == []


def test_the_latest_bakes_go_only_as_far_as_the_limit_asks(cache):
    names = [hashed(f"snapshots/base-{size}", "0") for size in (512, 2048, 1024)]
    for hours, name in enumerate(names, 1):
        cache.add(name, hours)
    cache.limit(2)
    assert cache.prune() == [(names[2], "unused")]


def test_what_was_used_a_moment_ago_stays_only_while_its_user_lives(cache):
    name = hashed("snapshots/base-1024", "0")
    entry = cache.add(name, 0)
    cache.limit(0)
    with (cache.folder / "users.lock").open("w+") as users:
        fcntl.lockf(users, fcntl.LOCK_SH, 1, int(entry.stat().st_mtime))
        assert cache.prune() == []
    age(entry, 0)
    assert cache.prune() == [(name, "unused")]


def test_work_under_way_and_what_is_not_mayflys_stay_whatever_the_limit(cache, tmp_path):
    cache.add("guest-kernel.draft", 9)
    cache.add(hashed("snapshots/base-1024", "0") + ".draft-0a1b2c", 0.1)
    for name in ("image-notes", hashed("photos", "0"), hashed("image-base", "0") + ".mine"):
        cache.add(name, 9)
    (cache.folder / hashed("image-base", "1")).symlink_to(cache.add("elsewhere", 9))
    cache.limit(0)
    with (cache.folder / "guest-kernel.lock").open("w") as building:
        fcntl.flock(building, fcntl.LOCK_EX)
        assert cache.prune() == []
    assert cache.prune() == [("guest-kernel.draft", "abandoned")]


def test_a_bad_limit_is_named(cache):
    cache.limit('"1G"')
    done = mayfly("prune", env=cache.env)
    assert done.returncode == 125
    assert b"cache-mib must be a whole number" in done.stderr


def test_an_agent_keeps_to_both_limits_and_loses_nothing_to_a_prune(cache_home, tmp_path):
    cache = Cache(cache_home)
    files = [file for file in cache.folder.rglob("*") if file.is_file()]
    for file in files:
        age(file.parent, 1)
    full = math.ceil(sum(file.stat().st_blocks for file in files) * 512 / MIB)
    drafts = [cache.add(f"image-{name}.draft", 1) for name in ("one", "other")]

    flags = ["--cache-mib", str(full), "--stored-mib", "1", "--pool", "0"]
    with Agent(tmp_path / "state", *flags, XDG_CACHE_HOME=cache_home) as agent:
        wait_for(lambda: not all(each.exists() for each in drafts), "the agent to prune")
        with agent.create() as box:
            refusal = box.request("POST", "/snapshots")
            assert (refusal.status_code, "stored-mib" in refusal.text) == (429, True)

            cache.limit(0)
            cache.prune()
            (bake,) = cache.folder.glob("snapshots/*")
            assert box.out("echo alive") == "alive\n"
        assert agent.run("echo 1", template="base", language="shell")["stdout"] == "1\n"

    assert cache.prune() == [(f"snapshots/{bake.name}", "unused")]
    checks = json.loads(mayfly("doctor", "--json", env=cache.env).stdout)["checks"]
    assert {each["name"] for each in checks if each["detail"] == "built"} >= {"kernel", "base"}
