// Loaded ahead of the conformance suite, which has no way to send a key.
import { subscribe } from "node:diagnostics_channel";
import { register } from "node:module";
import { isMainThread } from "node:worker_threads";

// The suite needs Node 22 only to import fs.globSync, for a command that is not used here.
const WITH_GLOB = "data:text/javascript,export * from 'node:fs'; export const globSync = null";

export function resolve(specifier, context, next) {
  const isSuites = specifier === "fs" && context.parentURL.includes("/conformance/dist/");
  return next(isSuites ? WITH_GLOB : specifier, context);
}

if (isMainThread) {
  register(import.meta.url);
  subscribe("undici:request:create", ({ request }) =>
    request.addHeader("authorization", `Bearer ${process.env.KEY}`),
  );
}
