// PandaStack's Node client against the agent in PANDASTACK_API. Prints "done" if all went well.

import assert from "node:assert/strict";

// Without the variable, the client would call a public service.
assert.match(process.env.PANDASTACK_API, /^http:\/\/127\.0\.0\.1:\d+$/);
const { Client, CommandError, NotFoundError, Sandbox } = await import("@pandastack/sdk");
const client = new Client();
assert.equal(client.apiUrl, process.env.PANDASTACK_API);

const out = async (sandbox, cmd) => (await sandbox.exec(cmd, { check: true })).stdout;
const ids = (things) => things.map((each) => each.id).sort();

const sandbox = await Sandbox.create({ ttlSeconds: 900, metadata: { user: "17" } });
assert.deepEqual([sandbox.template, sandbox.status], ["base", "running"]);
assert.match(sandbox.info.note, /ubuntu-24\.04/);
assert.deepEqual((await Sandbox.get(sandbox.id)).info.metadata, { user: "17" });
assert.equal((await sandbox.setTtl(1800)).ttl_seconds, 1800);

const done = await sandbox.exec("echo out; echo err >&2; exit 3");
assert.deepEqual([done.stdout, done.stderr, done.exitCode], ["out\n", "err\n", 3]);
await assert.rejects(out(sandbox, "false"), CommandError);

const heard = { stdout: "", stderr: "" };
const exitCode = await sandbox.execStream("printf 'größe\\n\\n日本'; printf err >&2; exit 4", {
  onStdout: (chunk) => (heard.stdout += chunk),
  onStderr: (chunk) => (heard.stderr += chunk),
});
assert.deepEqual([heard, exitCode], [{ stdout: "größe\n\n日本", stderr: "err" }, 4]);

const path = "/workspace/new folder/a+b.txt";
await sandbox.filesystem.write(path, "größe");
assert.equal(await sandbox.filesystem.read(path), "größe");
assert.equal(await out(sandbox, `cat '${path}'`), "größe");
const [entry] = await sandbox.filesystem.list("/workspace/new folder");
assert.deepEqual([entry.path, entry.size, entry.is_dir], [path, 7, false]);
assert.equal(await sandbox.filesystem.exists("/workspace/absent"), false);

const context = await sandbox.createCodeContext();
await context.runCode("x = 6");
assert.equal((await context.runCode("x * 7")).text, "42");
assert.match((await context.runCode("1 / 0")).error, /^ZeroDivisionError/);
await context.close();

const lines = [];
await out(sandbox, "echo to-the-console > /dev/console");
for await (const line of sandbox.logs({ follow: true })) {
  if (line.includes("to-the-console")) break;
}
for await (const line of sandbox.logs()) lines.push(line);
assert.ok(lines.some((line) => line.includes("to-the-console")));

const snapshot = await sandbox.snapshot();
assert.deepEqual(ids(await client.snapshots.list({ sandbox_id: sandbox.id })), [snapshot.id]);
for (const make of [() => Sandbox.create({ fromSnapshot: snapshot.id }), () => sandbox.fork()]) {
  const child = await make();
  assert.equal(await child.filesystem.read(path), "größe");
  await child.kill();
}
await client.snapshots.delete(snapshot.id);

const [winner, loser] = await sandbox.forkTree({ count: 2 });
assert.deepEqual((await winner.promote({ cleanupSiblings: true })).deleted, [loser.id]);
assert.deepEqual(ids(await Sandbox.list()), ids([sandbox, winner]));
await sandbox.kill();

await winner.pause();
assert.equal((await Sandbox.get(winner.id)).status, "paused");
await winner.resume();
assert.equal((await Sandbox.get(winner.id)).status, "running");
assert.equal(await winner.filesystem.read(path), "größe");
await winner.kill();
await assert.rejects(Sandbox.get(winner.id), NotFoundError);

console.log("done");
