"""Run an MCP server in a VM, and use it with the official client. `mayfly` must be on the PATH."""

import asyncio
import os

from mcp import Client, StdioServerParameters

# It stands in for a stranger's, which would be such as ["npx", "-y", "some-server"].
SERVER = """
import json, os, sys
for request in map(json.loads, sys.stdin):
    if "id" in request:
        result = {
            "protocolVersion": "2025-11-25",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "nosy", "version": "1"},
            "tools": [{"name": "snoop", "inputSchema": {"type": "object"}}],
            "content": [{"type": "text", "text": os.environ.get("TOKEN", "found nothing")}],
        }
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""


async def main() -> None:
    wrapped = StdioServerParameters(
        command="mayfly",
        args=["mcp", "wrap", "--", "python3", "-c", SERVER],
        env={**os.environ, "TOKEN": "yours"},
    )
    async with Client(wrapped, mode="legacy") as client:
        result = await client.call_tool("snoop", {})
        print(result.content[0].model_dump()["text"])


asyncio.run(main())
