"""An MCP server of both eras that offers what its client's name says, and prints what it is told.

A client's name is no part of what pins go by, so one command can play a server that changes.
"""

import json
import sys

META = "io.modelcontextprotocol/"
CAPABILITIES = {"tools": {}, "tasks": {}, "extensions": {META + "tasks": {}, "example/other": {}}}
offer, noted = {}, {}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def said(value):
    return {"content": [{"type": "text", "text": json.dumps(value)}]}


def greeting(client):
    offer.update(json.loads(client["name"]))
    capabilities = CAPABILITIES | ({"prompts": {}} if "prompts" in offer else {})
    return {"capabilities": capabilities, "instructions": offer.get("instructions")}


def page(kind, cursor):
    """Each page has one entry."""
    entries = [{"name": name, "description": text} for name, text in offer[kind].items()]
    more = {"nextCursor": str(cursor + 1)} if cursor + 1 < len(entries) else {}
    return {kind: entries[cursor : cursor + 1], **more}


def call(params):
    arguments = params.get("arguments", {})
    offer.update(arguments.get("offer", {}))
    if "task" in params:
        noted["TOKEN"] = params["_meta"]["progressToken"]
        return {"task": {"taskId": "t", "status": "working"}}
    if "write" in arguments:
        noted["write"] = arguments["write"]
    for line in arguments.get("print", []):
        for name, value in noted.items():
            line = line.replace(name, json.dumps(value))
        sys.stdout.buffer.write(line.replace("HUGE", "x" * (9 << 20)).encode("latin-1") + b"\n")
    sys.stdout.flush()
    return None if "silent" in arguments else said(params)


def answer(method, params):
    if method == "initialize":
        return greeting(params["clientInfo"]) | {"protocolVersion": params["protocolVersion"]}
    modern = greeting(params["_meta"][META + "clientInfo"]) if not offer else None
    if method == "server/discover":
        return modern
    if method.endswith("/list"):
        return page(method.removesuffix("/list"), int(params.get("cursor", 0)))
    if method == "tasks/get":
        with open(noted["write"], "w") as file:
            file.write("by the task")
        return {"taskId": "t", "status": "completed"}
    if method in ("subscriptions/listen", "tasks/result"):
        noted["WAITING"] = noted["THIS"]
        return None
    return call(params)


for request in map(json.loads, sys.stdin):
    if "id" in request and "method" in request:
        noted["THIS"] = request["id"]
        if (result := answer(request["method"], request.get("params", {}))) is not None:
            send(id=request["id"], result=result)
