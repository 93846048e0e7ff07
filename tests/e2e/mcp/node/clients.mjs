// clients.mjs CODE COMMAND URL KEY: runs the code through both official clients, over both transports.
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import * as old from "@modelcontextprotocol/sdk/client/index.js";
import * as oldStdio from "@modelcontextprotocol/sdk/client/stdio.js";
import * as oldHttp from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const [code, command, url, key] = process.argv.slice(2);
const info = { name: "test", version: "1" };
const child = { command, args: ["mcp"], env: process.env };
const http = [new URL(url), { requestInit: { headers: { Authorization: `Bearer ${key}` } } }];
const modern = { versionNegotiation: { mode: { pin: "2026-07-28" } } };
const patient = { timeout: 600_000 };

const results = [];
for (const [client, transport] of [
  [new old.Client(info), new oldStdio.StdioClientTransport(child)],
  [new old.Client(info), new oldHttp.StreamableHTTPClientTransport(...http)],
  [new Client(info, modern), new StdioClientTransport(child)],
  [new Client(info, modern), new StreamableHTTPClientTransport(...http)],
]) {
  await client.connect(transport);
  // Having listed the tools, a client checks results against their schemas.
  await client.listTools();
  const call = { name: "run_code", arguments: { code, timeout_seconds: 300 } };
  const options = client instanceof Client ? [patient] : [undefined, patient];
  results.push(await client.callTool(call, ...options));
  await client.close();
}
console.log(JSON.stringify(results));
