// Loaded into a Node server before its snapshot, so that its forks do not share random numbers.
"use strict";

const crypto = require("node:crypto");
const os = require("node:os");

// How many results of each Node computes ahead.
const UUIDS_AHEAD = 128;
const INTEGERS_AHEAD = 1024;

// V8's own generator cannot be reseeded.
const words = new Uint32Array(256);
let used = words.length;
Math.random = function random() {
  if (used === words.length) {
    crypto.randomFillSync(words);
    used = 0;
  }
  return ((words[used++] >>> 5) * 2 ** 26 + (words[used++] >>> 6)) / 2 ** 53;
};

// Every sandbox has a host name of its own.
let seededOn = os.hostname();

function reseedInAFork() {
  if (os.hostname() === seededOn) return;
  seededOn = os.hostname();
  process.dlopen({ exports: {} }, `${__dirname}/openssl.node`);
  used = words.length;
  for (let i = 0; i < UUIDS_AHEAD; i++) crypto.randomUUID();
  for (let i = 0; i < INTEGERS_AHEAD; i++) crypto.randomInt(2);
}

// Node handles a signal only after the input that came with it, so input itself is the cue.
// process.stdin is made on first use, and a parent such as npm must not make it.
const stdin = Object.getOwnPropertyDescriptor(process, "stdin");
if (stdin?.get && stdin.configurable) {
  Object.defineProperty(process, "stdin", {
    ...stdin,
    get() {
      Object.defineProperty(process, "stdin", stdin);
      const stream = process.stdin;
      const push = stream.push;
      stream.push = function (...chunk) {
        reseedInAFork();
        return push.apply(this, chunk);
      };
      return stream;
    },
  });
}
