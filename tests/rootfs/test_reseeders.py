"""The reseeders, with the tests in mayfly-guest's place.

One process cannot be forked with all its state here. So a program says what it would draw next,
and is then told of a fork. tests/e2e/test_fork_randomness.py has real forks, and numpy.
"""

import contextlib
import ctypes
import json
import os
import signal
import struct
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

PAGE = struct.Struct("8s5I")
FORKS_OFFSET, DREW_OFFSET = 12, 24

PYTHON_PROLOGUE = """
import json, os, random, signal, sys
def say(value):
    print(json.dumps(value), flush=True)
def next_of(generator):
    twin = random.Random(0)
    super(random.Random, twin).setstate(super(random.Random, generator).getstate())
    return twin.random()
"""


class Program:
    def __init__(self, process):
        self.process = process

    def hear(self):
        return json.loads(self.process.stdout.readline())

    def go_on(self):
        print(file=self.process.stdin, flush=True)
        return self.hear()

    def wait_until_asleep(self):
        while "S (sleeping)" not in Path(f"/proc/{self.process.pid}/status").read_text():
            time.sleep(0.005)

    def _page(self):
        maps = Path(f"/proc/{self.process.pid}/maps").read_text().splitlines()
        (address,) = [int(line.split("-")[0], 16) for line in maps if " -w-p " in line]
        with open(f"/proc/{self.process.pid}/mem", "rb", buffering=0) as memory:
            magic, *fields = PAGE.unpack(os.pread(memory.fileno(), PAGE.size, address))
        assert magic == b"mayfly01"
        return address, dict(zip(["signal", "forks", "begun", "done", "drew"], fields, strict=True))

    def _write(self, offset, number):
        with open(f"/proc/{self.process.pid}/mem", "wb", buffering=0) as memory:
            os.pwrite(memory.fileno(), struct.pack("I", number), self._page()[0] + offset)

    def forget_draws(self):
        self._write(DREW_OFFSET, 0)

    def fork(self):
        """Returns the page once the program has reseeded."""
        _, page = self._page()
        self._write(FORKS_OFFSET, page["forks"] + 1)
        if page["signal"]:
            ctypes.CDLL(None).tgkill(self.process.pid, self.process.pid, page["signal"])
        while (page := self._page()[1])["signal"] and page["done"] != page["forks"]:
            time.sleep(0.005)
        return page


@pytest.fixture
def start(run_folder):
    with contextlib.ExitStack() as stack:

        def start(*command, **variables):
            env = {
                "PATH": os.environ["PATH"],
                "PYTHONPATH": str(run_folder / "reseeders"),
                "NODE_OPTIONS": f"--require={run_folder}/reseeders/reseed.cjs",
            }
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            process = stack.enter_context(subprocess.Popen(command, env=env | variables, **pipes))
            stack.callback(process.kill)
            return Program(process)

        yield start


@pytest.fixture
def python(start):
    return lambda code, **variables: start(
        sys.executable, "-c", PYTHON_PROLOGUE + textwrap.dedent(code), **variables
    )


@pytest.mark.parametrize(
    ("code", "goes_on"),
    [
        ("g = random._inst", False),
        ("g = random._inst; random.seed(1)", True),
        ("g = random._inst; random.seed(1); random.seed()", False),
        ("g = random.Random()", False),
        ("g = random.Random(1)", True),
        ("g = random.Random(); g.setstate(random.Random(1).getstate())", True),
        ("g = random.Random(); kept = g.getstate(); g.seed(1); g.setstate(kept)", False),
        ("import copy; g = copy.deepcopy(random.Random())", False),
        ("import copy; g = copy.deepcopy(random.Random(1))", True),
        ("import gc; g = random.Random(); gc.freeze()", False),
        ("import tempfile; g = tempfile._get_candidate_names().rng", False),
    ],
)
def test_a_python_generator_goes_on_only_if_the_code_seeded_it(python, code, goes_on):
    program = python(f"{code}; say(next_of(g)); input(); say(g.random())")
    expected = program.hear()
    program.fork()
    assert (program.go_on() == expected) == goes_on


# As much of PyTorch as the reseeder uses. The real one is a gigabyte.
TORCH = """
import os, types
class Generator:
    def manual_seed(self, seed):
        self.value = seed
    def seed(self):
        self.value = int.from_bytes(os.urandom(8))
        return self.value
    def initial_seed(self):
        return self.value
default_generator = Generator()
seed, manual_seed = default_generator.seed, default_generator.manual_seed
random = types.SimpleNamespace(seed=seed)
seed()
"""


@pytest.mark.parametrize(
    ("code", "goes_on"),
    [
        ("pass", False),
        ("torch.manual_seed(1)", True),
        ("torch.manual_seed(1); torch.seed()", False),
    ],
)
def test_pytorchs_generator_goes_on_only_if_the_code_seeded_it(python, tmp_path, code, goes_on):
    (tmp_path / "torch.py").write_text(TORCH)
    say = "say(torch.default_generator.initial_seed())"
    program = python(f"sys.path.append('{tmp_path}'); import torch; {code}; {say}; input(); {say}")
    expected = program.hear()
    program.fork()
    assert (program.go_on() == expected) == goes_on


def test_a_program_keeps_every_signal_that_it_handles_or_waits_for(python):
    program = python("""
        seen = []
        previous = {signal.signal(each, lambda number, _: seen.append(number))
            for each in (signal.SIGURG, signal.SIGUSR1, signal.SIGRTMAX - 1)}
        previous.add(signal.getsignal(signal.SIGRTMAX - 2))
        say([next_of(random._inst), previous == {signal.SIG_DFL}])
        signal.pause()
        say([random.random(), seen])
    """)
    expected, had_defaults = program.hear()
    program.wait_until_asleep()
    program.fork()
    program.wait_until_asleep()
    program.process.send_signal(signal.SIGURG)
    drawn, seen = program.hear()
    assert (had_defaults, drawn != expected, seen) == (True, True, [signal.SIGURG])


def test_asyncio_hears_no_signal_and_multiprocessing_keeps_a_key_that_is_shared(python):
    program = python("""
        import asyncio, multiprocessing
        async def main():
            seen = []
            asyncio.get_running_loop().add_signal_handler(signal.SIGURG, seen.append, 1)
            key = multiprocessing.current_process().authkey
            with multiprocessing.get_context("fork").Pool(1):
                say(None)
                await asyncio.to_thread(input)
                say([seen, multiprocessing.current_process().authkey == key])
        asyncio.run(main())
    """)
    program.hear()
    program.fork()
    assert program.go_on() == [[], True]


def test_python_has_its_own_path_and_sitecustomize(python, run_folder, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("mine = 1")
    code = "import sitecustomize; say([sitecustomize.mine, sys.path])"
    ours = python(code, PYTHONPATH=f"{run_folder}/reseeders:{tmp_path}")
    assert ours.hear() == python(code, PYTHONPATH=str(tmp_path)).hear()


@pytest.mark.parametrize(
    ("code", "has_drawn"),
    [
        ("import asyncio, multiprocessing, secrets, ssl, tempfile, uuid; g = random.Random()", 0),
        ("from mcp.server import MCPServer; server = MCPServer('official')", 0),
        ("pool = os.urandom(64)", 1),
        ("pool = random.getrandbits(512)", 1),
        ("import secrets; key = secrets.token_hex()", 1),
        ("import uuid; prefix = uuid.uuid4()", 1),
        ("import ssl; pool = ssl.RAND_bytes(64)", 1),
        ("pool = [random.random() for _ in range(312)]", 1),
        ("pool = random.Random().randbytes(64)", 1),
        ("import time; random.seed(time.time())", 1),
    ],
)
def test_a_parked_python_says_whether_it_has_drawn(python, code, has_drawn):
    program = python(f"{code}; say(None); input()", MAYFLY_PARKED="1")
    program.hear()
    assert program.fork()["drew"] == has_drawn


@pytest.mark.parametrize(
    ("code", "has_drawn"),
    [
        ("require('crypto').createHash('sha256'); require('https'); globalThis.crypto", 0),
        ("require('crypto').randomFillSync(Buffer.alloc(64))", 1),
        ("require('crypto').webcrypto.getRandomValues(Buffer.alloc(64))", 1),
        ("require('crypto').generateKeyPairSync('ed25519')", 1),
        ("require('crypto').randomUUID()", 1),
        ("Math.random()", 1),
    ],
)
def test_node_says_whether_it_has_drawn(start, code, has_drawn):
    program = start("node", "-e", f"{code}; console.log(0); process.stdin.resume()")
    program.hear()
    assert program.fork()["drew"] == has_drawn


@pytest.mark.parametrize(
    ("prologue", "draw"),
    [
        ("", "Math.random()"),
        ("import { randomUUID } from 'node:crypto'", "randomUUID()"),
        ("import { randomInt } from 'node:crypto'", "randomInt(9)"),
        ("import { webcrypto } from 'node:crypto'", "webcrypto.randomUUID()"),
    ],
)
def test_node_drops_what_it_had_drawn_ahead(start, prologue, draw):
    code = f"""{prologue}
        const draw = () => console.log(JSON.stringify({draw}));
        draw();
        process.stdin.on("data", draw);
    """
    program = start("node", "--input-type=module", "-e", code)
    program.hear()
    program.forget_draws()
    program.go_on()
    assert program.fork()["drew"] == 0
    program.go_on()
    assert program.fork()["drew"] == 1


def test_math_random_is_uniform_in_every_worker_and_a_seed_is_honoured(start):
    code = """
        const { Worker } = require("worker_threads");
        const sample = () => Array.from({ length: 10000 }, Math.random);
        const code = `require("worker_threads").parentPort.postMessage((${sample})())`;
        new Worker(code, { eval: true })
          .on("message", (theirs) => console.log(JSON.stringify([...sample(), ...theirs])));
    """
    numbers = start("node", "-e", code).hear()
    assert len(set(numbers)) == 20_000
    assert {int(each * 100) for each in numbers} == set(range(100))
    seeded = ("node", "--random-seed=1", "-p", "Math.random()")
    assert start(*seeded).hear() == start(*seeded, NODE_OPTIONS="").hear()
