"""What a fork does to the random generators of running programs. tests/rootfs/ has more cases."""

import json

from tests.e2e.agents import accepted

# Each server answers a line in NAME.in with its draws in NAME.out. It has drawn before the fork, so
# whatever it computes ahead is there.
NODE_SERVER = """
import { generateKeyPairSync, randomBytes, randomInt, randomUUID } from "node:crypto";
import { readFileSync, writeFileSync } from "node:fs";
const draw = () => [
  Math.random(), randomUUID(), crypto.randomUUID(), randomInt(2 ** 47),
  randomBytes(16).toString("hex"),
  generateKeyPairSync("ed25519").publicKey.export({ format: "jwk" }).x,
];
draw();
for (;;) {
  readFileSync("node.in");
  writeFileSync("node.out", JSON.stringify(draw()));
}
"""
PYTHON_SERVER = """
import json, random, signal, ssl, sys, threading
own, seeded, signals = random.Random(), random.Random(1), []
def draw():
    return [random.random(), own.random(), ssl.RAND_bytes(16).hex()]
def serve(name):
    while True:
        open(f"{name}.in").read()
        with open(f"{name}.out", "w") as out:
            json.dump({"drawn": draw(), "seeded": seeded.random(), "signals": signals}, out)
draw()
signal.signal(signal.SIGURG, lambda number, _: signals.append(number))
threading.Thread(target=serve, args=sys.argv[1:], daemon=True).start()
signal.pause()
"""
START = """
mkfifo {node,plain,venv}.{in,out}
python3 -m venv --without-pip env
node server.mjs &>node.log &
python3 server.py plain &>plain.log &
env -i env/bin/python -I server.py venv &>venv.log &
"""
ASK = "for name in node plain venv; do echo >$name.in; cat $name.out; echo; done"


def repeated(rows):
    """The columns in which a value comes twice."""
    return [column for column in zip(*rows, strict=True) if len(set(column)) < len(column)]


def answers(stdout):
    return [json.loads(line) for line in stdout.splitlines()]


def test_servers_draw_other_numbers_in_each_fork_and_keep_their_seeds_and_signals(agent):
    with agent.create() as parent:
        for path, text in {"server.mjs": NODE_SERVER, "server.py": PYTHON_SERVER}.items():
            parent.call("PUT", "/fs", params={"path": path}, content=text)
        parent.out(START + ASK)
        snapshot = parent.call("POST", "/snapshots")["id"]
        with parent.fork() as fork, agent.create(from_snapshot=snapshot) as restored:
            outputs = [box.out(ASK) for box in (parent, fork, restored)]
        outputs.append(agent.run(ASK, language="shell", from_snapshot=snapshot)["stdout"])
        accepted(agent.http.delete(f"/v1/snapshots/{snapshot}"))

    node, *pythons = zip(*map(answers, outputs), strict=True)
    assert repeated(node) == []
    for replies in pythons:
        assert repeated([each.pop("drawn") for each in replies]) == []
        assert list(replies) == [{"seeded": 0.8474337369372327, "signals": []}] * 4


def test_a_one_shot_call_loads_no_reseeder_and_the_old_names_of_time_zones_work(run):
    python = (
        "import sys, zoneinfo; print('_mayfly' in sys.modules, zoneinfo.ZoneInfo('US/Pacific'))"
    )
    code = f'echo "[$NODE_OPTIONS]"; TZ=US/Pacific date -d @0 +%H%Z; python3 -c "{python}"'
    assert run(code, language="shell", template="base")["stdout"] == "[]\n16PST\nFalse US/Pacific\n"
