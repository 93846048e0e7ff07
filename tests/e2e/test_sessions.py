"""Interpreter sessions: cells, interrupts, and what a fork does to them."""

import ast
import base64
import json
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.e2e.abandon import abandoned
from tests.e2e.agents import wait_for


class Session:
    def __init__(self, box, id=None, **fields):
        self.box = box
        self.id = id or box.call("POST", "/repl/sessions", json=fields)["id"]

    def post(self, code, **fields):
        request = {"code": textwrap.dedent(code), "timeout_ms": 300_000, **fields}
        return self.box.request("POST", f"/repl/sessions/{self.id}/run", json=request)

    def run(self, code, **fields):
        response = self.post(code, **fields)
        assert response.status_code == 200, response.text
        return response.json()

    def value(self, code):
        reply = self.run(code)
        assert reply["error"] is None, reply["stderr"]
        return ast.literal_eval(reply["results"][-1]["text/plain"])

    def delete(self):
        return self.box.request("DELETE", f"/repl/sessions/{self.id}")


def outcome(reply):
    return reply["exit_code"], reply["stdout"], reply["stderr"], reply["error"]


def wait_for_file(box, path):
    wait_for(lambda: box.request("GET", "/fs/stat", params={"path": path}).is_success, path)


@pytest.fixture(scope="module")
def session(box):
    """The first in its sandbox, and so in the warm interpreter."""
    return Session(box, env={"GREETING": "é"})


def test_variables_last_and_each_cell_has_its_own_output(session):
    reply = session.run(
        "import os, sys\nx = 6\nprint('a'); os.system('echo $GREETING >&2');\nx * 7"
    )
    assert outcome(reply) == (0, "a\n", "é\n", None)
    assert reply["results"] == [{"text/plain": "42"}]
    reply = session.run("\ufeffif x:\r\n    print(x, __name__, repr(sys.stdin.read()))\r\n")
    assert (outcome(reply), reply["results"]) == ((0, "6 __main__ ''\n", "", None), [])
    assert session.value(f"len('{'x' * 1_000_000}'), 'asyncio' in sys.modules") == (1_000_000, True)


def test_an_exception_has_source_lines_from_every_cell_and_none_of_our_frames(session):
    session.run("def fail(text):\n    raise ValueError(text)")
    reply = session.run("kept = 1\nfail('é')")
    assert (reply["exit_code"], reply["error"]) == (1, "ValueError: é")
    lines = [line.strip() for line in reply["stderr"].splitlines()]
    assert {"fail('é')", "raise ValueError(text)"} < set(lines)
    assert [line[:11] for line in lines if line.startswith("File")] == ['File "<cell'] * 2

    reply = session.run("if kept\n    pass")
    assert (reply["exit_code"], reply["error"]) == (1, "SyntaxError: expected ':'")
    assert "_mayfly" not in reply["stderr"]
    assert len(session.run("fail('語' * 9999)")["error"].encode()) in range(4090, 4097)
    assert session.value("kept") == 1


def test_an_exit_gives_its_code_and_keeps_the_session(session):
    assert outcome(session.run("import sys; kept = 2; sys.exit(3)")) == (3, "", "", "SystemExit: 3")
    assert outcome(session.run("exit()")) == (0, "", "", None)
    assert session.run("input()")["error"].startswith("EOFError")
    assert session.run("import os\nif child := os.fork(): os.waitpid(child, 0)")["error"] is None
    assert session.value("kept") == 2


@pytest.mark.parametrize("code", ["while True: print('busy')", "import os; os.system('sleep 600')"])
def test_a_timeout_interrupts_the_cell_and_keeps_the_session(session, code):
    session.run("kept = 3")
    reply = session.run(code, timeout_ms=2000, max_output_bytes=1000)
    assert (reply["exit_code"], reply["timed_out"]) == (124, True)
    assert session.value("kept") == 3


def test_a_cell_keeps_others_out_until_its_client_hangs_up(agent, box, session):
    # On a busy emulated host, printing a traceback could take all the time that the cell is given.
    code = "import time\ntry: print(1, file=open('begun', 'w')); time.sleep(600)\n"
    code += "except KeyboardInterrupt: ran = 4"
    request = json.dumps({"code": code, "timeout_ms": 600_000}).encode()
    with abandoned(agent, "POST", box.url(f"/repl/sessions/{session.id}/run"), request):
        wait_for_file(box, "begun")
        assert session.post("1").status_code == 409
    # An emulated host that is kept busy answering would leave the cell no time to end.
    wait_for(lambda: session.post("1").status_code != 409, "the cell to be interrupted", every=3)
    assert session.value("ran") == 4


def test_output_between_cells_is_dropped_and_blocks_nothing(box, session):
    session.run("""
        import os, threading
        os.mkfifo("go")
        def chatter():
            open("go").read()
            print("x" * 1_000_000)
            open("chattered", "w").close()
        threading.Thread(target=chatter).start()
    """)
    box.out("echo >go")
    wait_for_file(box, "chattered")
    assert outcome(session.run("print('mine')")) == (0, "mine\n", "", None)


def test_another_session_is_apart_and_ends_if_it_will_not_be_interrupted(box, session):
    session.run("kept = 5")
    box.out("echo 'answer = 42' >mine.py")
    other = Session(box, env={"TZ": "Asia/Tokyo"})
    code = "import mine, time; mine.answer, time.strftime('%Z'), 'kept' in dir()"
    assert other.value(code) == (42, "JST", False)

    code = "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN); time.sleep(600)"
    reply = other.run(code, timeout_ms=2000)
    assert (reply["exit_code"], reply["timed_out"]) == (124, True)
    assert reply["error"].startswith("the session has ended")
    assert other.post("1").status_code == other.delete().status_code == 404
    assert session.value("kept") == 5


def test_a_session_that_dies_or_is_deleted_says_so_and_leaves_no_process(box):
    dying = Session(box)
    box.out(f"kill -9 {dying.value('import os; os.getpid()')}")
    reply = dying.run("1")
    assert (reply["exit_code"], reply["timed_out"]) == (137, False)
    assert reply["error"].startswith("the session has ended")
    assert dying.post("1").status_code == 404

    deleted = Session(box)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(deleted.run, "import os; os.system('touch asleep; sleep 603')")
        wait_for_file(box, "asleep")
        assert deleted.delete().status_code == 204
        assert running.result()["error"].startswith("the session has ended")
    assert box.exec("pgrep -fx 'sleep 603'")["exit_code"] == 1


def test_an_interpreter_that_cannot_start_is_refused_in_its_own_words(box):
    response = box.request("POST", "/repl/sessions", json={"env": {"PYTHONHASHSEED": "x"}})
    assert response.status_code == 400
    assert "PYTHONHASHSEED must be" in response.json()["error"]


def test_a_session_sees_a_package_that_was_installed_since_the_template(agent):
    with agent.create() as box:
        site = "$(echo /usr/local/lib/python3*/dist-packages)"
        box.out(f"mkdir /opt/lib; echo 'answer = 42' >/opt/lib/x.py; echo /opt/lib >{site}/x.pth")
        assert Session(box).value("import x; x.answer") == 42


# pandas takes the version of an optional package as it loads, and never looks again.
INSTALL_NUMEXPR = """
echo '__version__ = "99.0"' >"$(echo /usr/local/lib/python3*/dist-packages)/numexpr.py"
"""
HAS_NUMEXPR = "import pandas.core.computation.check as check; check.NUMEXPR_INSTALLED"


def test_a_new_interpreter_takes_over_once_a_package_that_pandas_looked_for_is_installed(agent):
    with agent.create(template="code-interpreter") as box:
        box.out(INSTALL_NUMEXPR)
        assert Session(box).value("import sys; 'pandas' in sys.modules") is False


def test_compiled_packages_load_anew_if_they_change_before_a_cell_imports_them(agent):
    with agent.create(template="code-interpreter") as box:
        session = Session(box)
        assert session.value("import sys; 'pandas' in sys.modules") is True
        patch = (
            "echo 'patched = 1' >>$(echo /usr/local/lib/python3*/dist-packages)/numpy/version.py"
        )
        box.out(INSTALL_NUMEXPR + patch)
        assert session.value(HAS_NUMEXPR) is True
        assert session.value("import numpy; numpy.version.patched") == 1
        reply = session.run("import pandas; _ = pandas.Series([1, 2]).plot(figsize=(1, 1))")
        assert (reply["stderr"], len(reply["results"])) == ("", 1)


def test_a_session_imports_its_own_module_under_a_preloaded_name(agent):
    with agent.create() as box:
        session = Session(box)
        box.out("mkdir src; echo 'mine = 1' | tee src/calendar.py >src/csv.py")
        code = "import sys; was_warm = 'csv' in sys.modules; sys.path.insert(0, 'src')\n"
        code += "import calendar, csv; was_warm, calendar.mine, csv.mine"
        assert session.value(code) == (True, 1, 1)


def test_a_session_that_was_forked_before_its_first_cell_draws_other_numbers(agent):
    with agent.create() as parent:
        session = Session(parent)
        with parent.fork() as child:
            draw = "import random; random.random()"
            assert session.value(draw) != Session(child, session.id).value(draw)


def test_a_session_goes_on_in_forks_with_its_variables_and_other_random_numbers(agent):
    draw = """[
        random.random(), mine.random(), numpy.random.randn(), generator.random(),
        uuid.uuid4().hex, tempfile.mktemp(), ssl.RAND_bytes(16).hex(), os.urandom(16).hex(),
        multiprocessing.current_process().authkey.hex(),
        generator.spawn(1)[0].random(), child.random(), legacy.randn(),
        int(sequence.generate_state(1, "uint64")[0]),
    ]"""
    draw_seeded = """[
        round(float(each), 6) for each in (random.random(), numpy.random.rand(), seeded.random())
    ]"""
    with agent.create(template="code-interpreter") as parent:
        session = Session(parent)
        session.run("""
            import multiprocessing, numpy, os, random, ssl, tempfile, uuid
            mine, generator = random.Random(), numpy.random.default_rng()
            legacy, sequence = numpy.random.RandomState(), numpy.random.SeedSequence()
            (child,) = generator.spawn(1)
            numpy.random.randn(), legacy.randn(), tempfile.mktemp()
            kept = 6
        """)
        with parent.fork() as first, parent.fork() as second:
            sessions = [session, Session(first, session.id), Session(second, session.id)]
            assert [each.value("kept") for each in sessions] == [6, 6, 6]
            draws = [each.value(draw) for each in sessions]
        assert [each for each in zip(*draws, strict=True) if len(set(each)) < 3] == []

        # Neither being forked nor being paused disturbs a seed.
        session.run("random.seed(1); numpy.random.seed(1); seeded = numpy.random.default_rng(1)")
        with parent.fork() as child:
            assert Session(child, session.id).value(draw_seeded) == [0.134364, 0.417022, 0.511822]
        parent.call("POST", "/pause")
        assert session.value(draw_seeded) == [0.134364, 0.417022, 0.511822]

        reply = session.run("import matplotlib.pyplot as plt\nfigure = plt.figure(figsize=(1, 1))")
        [plot] = reply["results"]
        assert base64.b64decode(plot["image/png"]).startswith(b"\x89PNG")
        [table] = session.run("import pandas; pandas.DataFrame({'city': ['Oslo']})")["results"]
        assert "<td>Oslo</td>" in table["text/html"]
