"""The warm interpreter: that it passes for `python3 file.py`, and what it returns besides."""

import base64
import io
import json
import textwrap
import zipfile

import pytest

from tests.e2e.replies import artifacts, encoded, out_of_time, outcome

PNG = b"\x89PNG\r\n\x1a\n"

# Each is run by the warm interpreter and by a plain python3, and the two have to agree.
SCRIPTS = {
    "an exception": """
        def divide(a, b):
            return a / b
        try:
            divide(1, 0)
        except ZeroDivisionError as error:
            raise ValueError("é") from error
    """,
    "an exception in the last expression": "import json\nx = 1\nprint(x, json.loads('{'))",
    "a syntax error": "print('\\d')\nif x\n    pass\n",
    "a missing block": "if True:",
    "a NUL": "x = 1\0\n",
    "endless recursion": "def f():\n    f()\nf()\n",
    "an exit code": "import sys\nsys.exit(3)",
    "an exit message": "raise SystemExit('no')",
    "an interrupt": "raise KeyboardInterrupt",
    "warnings": "import warnings\nx = '\\d'\nwarnings.warn('old', DeprecationWarning)",
    "a byte order mark and CRLF": "\ufeffx = '''a\r\nb'''\r\nprint(repr(x))\r\n1 / 0\r\n",
    "a coding cookie": "# coding: latin-1\nprint(ascii('é'))\n",
    "the main module": """
        '''Doc.'''
        import __main__, os, sys
        print(list(globals()), __name__, __file__, __doc__, __spec__, type(__loader__))
        print(__main__.os is os, sys.argv, sys.orig_argv, sys.path, sys.flags, __builtins__)
        print(repr(sys.stdin.read()), sys.stdout.encoding, os.getcwd(), os.listdir())
        input()
    """,
    "the order of shutdown": """
        import atexit, ctypes, os, threading
        class Noisy:
            def __del__(self):
                print("finalized", os.sep)
        noisy = Noisy()
        atexit.register(print, "atexit")
        main = threading.current_thread()
        threading.Thread(target=lambda: (main.join(), print("thread"))).start()
        os.write(1, b"raw\\n")
        ctypes.CDLL(None).puts(b"from C")
    """,
    "a daemon thread": """
        import threading
        threading.Thread(target=threading.Event().wait, daemon=True).start()
        raise SystemExit(4)
    """,
    "a failing hook": "import sys\nsys.excepthook = lambda *_: 1 / 0\nraise ValueError",
    "children": """
        import asyncio, multiprocessing, os, pickle, subprocess
        class Point: ...
        def square(n):
            return n * n
        async def main():
            print(type(pickle.loads(pickle.dumps(Point()))))
        if __name__ == "__main__":
            asyncio.run(main())
            subprocess.run("ls /proc/self/fd", shell=True)
            with multiprocessing.Pool(2) as pool:
                print(pool.map(square, range(4)))
            if child := os.fork():
                print(os.waitpid(child, 0)[1])
    """,
}


def plots(reply):
    images = [
        base64.b64decode(each["image/png"]) for each in reply["results"] if "image/png" in each
    ]
    assert all(image.startswith(PNG) for image in images)
    return images


@pytest.fixture
def python(run):
    return lambda code, **fields: run(textwrap.dedent(code), **fields)


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script_does_what_it_would_under_python3(python, run, name):
    code = SCRIPTS[name]
    if code.startswith("\n"):
        code = textwrap.dedent(code)
    files = encoded({"main.py": code.encode()})
    plain = run("exec python3 main.py", language="shell", files=files)
    assert outcome(run(code)) == outcome(plain)


def test_a_traceback_has_source_lines_and_only_the_scripts_frames(python):
    assert outcome(python("x = 1\nraise ValueError(x)")) == (
        1,
        "",
        "Traceback (most recent call last):\n"
        '  File "/workspace/main.py", line 2, in <module>\n'
        "    raise ValueError(x)\n"
        "ValueError: 1\n",
    )


def test_an_abrupt_end_has_the_shells_exit_code(python):
    assert outcome(python("import os; print('a'); os._exit(5)")) == (5, "a\n", "")
    assert python("import os; os.kill(os.getpid(), 15)")["exit_code"] == 143
    assert python("import ctypes; ctypes.string_at(0)")["exit_code"] == 139


def test_stdin_is_read(python):
    assert python("print(input()[::-1])", stdin="abc\n")["stdout"] == "cba\n"


def test_output_so_far_survives_a_timeout(python):
    reply = python("print('so far', end='')\nwhile True: pass", timeout_seconds=5)
    assert outcome(reply) == (124, "so far", out_of_time(5))


def test_files_left_open_are_flushed(python):
    reply = python("""
        import signal, zipfile, helper
        text = open("text", "w")
        text.write("kept")
        archive = zipfile.ZipFile("a.zip", "w")
        archive.writestr("x", "zipped")
        signal.signal(signal.SIGUSR1, lambda *_: None)
    """, files=encoded({"helper.py": b"log = open('log', 'w'); log.write('too')"}))  # fmt: skip
    files = artifacts(reply)
    assert (files["text"], files["log"]) == (b"kept", b"too")
    assert zipfile.ZipFile(io.BytesIO(files["a.zip"])).read("x") == b"zipped"


def test_a_spawned_worker_finds_the_script(python):
    reply = python("""
        import multiprocessing
        def greet():
            print("from", __name__)
        if __name__ == "__main__":
            multiprocessing.get_context("spawn").Process(target=greet).start()
    """)
    assert outcome(reply) == (0, "from __mp_main__\n", "")


@pytest.mark.parametrize("path", ["mine.py", "main.py", "csv.py", "pandas/__init__.py"])
def test_a_module_in_the_workspace_imports_even_under_a_preloaded_name(python, path):
    name = path.split("/")[0].removesuffix(".py")
    reply = python(f"import {name}\n{name}.answer", files=encoded({path: b"answer = 42"}))
    assert (reply["results"], reply["artifacts"]) == ([{"text/plain": "42"}], [])


def test_variables_take_effect_even_those_read_at_start(python):
    code = "import os, tempfile; print(tempfile.gettempdir()); os.system('echo $A')"
    assert python(code, env={"TMPDIR": "/var/tmp", "A": "é"})["stdout"] == "/var/tmp\né\n"
    code = "import time; print(time.strftime('%Z'), __debug__)"
    assert python(code, env={"TZ": "Asia/Tokyo", "PYTHONOPTIMIZE": "1"})["stdout"] == "JST False\n"


def test_no_two_calls_share_random_numbers(python):
    code = """
        import json, multiprocessing, numpy, pandas, random, secrets, ssl, tempfile, uuid
        print(json.dumps([
            random.random(), numpy.random.rand(), numpy.random.default_rng().random(),
            pandas.Series(range(1000)).sample(9).tolist(), secrets.token_hex(), tempfile.mktemp(),
            uuid.uuid4().hex, ssl.RAND_bytes(16).hex(),
            multiprocessing.current_process().authkey.hex(),
        ]))
    """
    first, second = (json.loads(python(code)["stdout"]) for _ in range(2))
    assert [a for a, b in zip(first, second, strict=True) if a == b] == []


def test_the_libraries_are_loaded_and_their_rehearsal_left_no_trace(python):
    reply = python("""
        import os, sys
        print({"numpy", "pandas", "matplotlib.pyplot"} <= sys.modules.keys())
        import matplotlib.pyplot as plt
        print(plt.get_fignums(), plt.get_backend().lower(), os.listdir(), os.listdir("/tmp"))
    """)
    assert outcome(reply) == (0, "True\n[] agg ['main.py'] []\n", "")
    assert reply["results"] == reply["artifacts"] == []


def test_every_step_of_the_rehearsal_works_with_the_templates_libraries(python):
    reply = python("from _mayfly import rehearsal; rehearsal.replay()", timeout_seconds=600)
    assert outcome(reply) == (0, "", "")


def test_the_rehearsed_libraries_behave_as_in_a_new_interpreter(python):
    code = """
        import datetime, warnings
        import matplotlib.dates, matplotlib.pyplot as plt, numpy, pandas
        matplotlib.dates.set_epoch("2000-01-01")
        print(matplotlib.dates.date2num(datetime.date(2000, 1, 3)))
        print(dict(plt.rcParams), numpy.get_printoptions(), numpy.geterr())
        print(sorted(map(str, matplotlib.units.registry)))
        print([each for each in warnings.filters if each[1:4] == (None, Warning, None)])
        pandas.describe_option()
        numpy.random.seed(1)
        table = pandas.DataFrame({"a": numpy.random.randn(3)})
        print(numpy.log(table - 9).describe())
        plt.rcParams.update({"font.family": "serif", "mathtext.default": "bf"})
        print(table.abs().plot(logy=True, title="Title", figsize=(2, 2)).figure.number)
    """
    warm, new = (python(code, env=env) for env in ({}, {"PYTHONHASHSEED": "random"}))
    assert warm["exit_code"] == 0
    assert "RuntimeWarning" in warm["stderr"]
    assert (outcome(warm), plots(warm)) == (outcome(new), plots(new))


def test_a_last_expression_is_a_result_and_is_not_printed(python):
    reply = python("import pandas\npandas.DataFrame({'city': ['Oslo']})")
    [result] = reply["results"]
    assert result["text/plain"] == "   city\n0  Oslo"
    assert "<td>Oslo</td>" in result["text/html"]
    assert reply["stdout"] == ""


def test_a_value_offers_its_own_formats_and_a_broken_one_is_passed_over(python):
    reply = python("""
        class Rich:
            def __repr__(self): return "rich"
            def _repr_png_(self): return b"png", {}
            def _repr_json_(self): return {"a": 1}
            def _repr_latex_(self): return None
            def _repr_html_(self): raise ValueError
        Rich()
    """)
    expected = {"text/plain": "rich", "image/png": "cG5n", "application/json": '{"a": 1}'}
    assert (reply["results"], outcome(reply)) == ([expected], (0, "", ""))


def test_a_result_past_the_limit_is_left_out_with_a_word(python):
    reply = python("class Big:\n    _repr_html_ = lambda _: 'x' * 2**24\nBig()")
    assert list(reply["results"][0]) == ["text/plain"]
    assert reply["stderr"].startswith("mayfly: a result's text/html is left out")


def test_closing_or_scribbling_on_every_descriptor_costs_only_the_results(python):
    reply = python("import os\nos.closerange(3, 1000)\nprint('fine')\n1")
    assert (outcome(reply), reply["results"]) == ((0, "fine\n", ""), [])
    reply = python("import os\nos.write(63, b'\\xff' * 9)\nprint('fine')\n1")
    assert (reply["exit_code"], reply["stdout"]) == (0, "fine\n")


def test_shown_and_open_figures_are_results_and_a_saved_one_is_an_artifact(python):
    reply = python("""
        import matplotlib
        matplotlib.use("Agg")
        import matplotlib.pyplot as plt
        plt.figure(figsize=(2, 1))
        plt.plot([1, 2])
        plt.show()
        plt.savefig("a.png")
        plt.figure(figsize=(1, 1)).gca().set_title("left open")
        raise SystemExit
    """)
    assert outcome(reply) == (0, "", "")
    assert len(set(plots(reply))) == len(reply["results"]) == 2
    saved = artifacts(reply)["a.png"]
    assert (saved[:8], int.from_bytes(saved[16:20])) == (PNG, 200)


def test_a_figure_as_the_last_expression_comes_once(python):
    reply = python("import matplotlib.pyplot as plt\nplt.figure(figsize=(1, 1))")
    assert len(plots(reply)) == len(reply["results"]) == 1


def test_a_new_interpreter_returns_plots_too(python):
    code = "import matplotlib.pyplot as plt\nplt.figure(figsize=(1, 1))\nplt.get_backend()"
    reply = python(code, env={"MPLBACKEND": "svg"})
    assert reply["results"][0] == {"text/plain": "'svg'"}
    assert len(plots(reply)) == 1


def test_a_package_installed_by_pip_imports_at_once(python):
    wheel = io.BytesIO()
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("x.py", "answer = 42")
        archive.writestr("x-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: x\nVersion: 1\n")
        archive.writestr("x-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr("x-1.dist-info/RECORD", "")
    code = "import os\nos.system('pip install -q --no-index x-*.whl')\nimport x\nprint(x.answer)"
    reply = python(code, files=encoded({"x-1-py3-none-any.whl": wheel.getvalue()}))
    assert outcome(reply) == (0, "42\n", "")
