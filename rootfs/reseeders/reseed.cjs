// Loaded into every Node in a sandbox, so that forks of the sandbox do not share random numbers.
//
// The addon has OpenSSL draw from the kernel. What is left is what Node computes ahead, which is
// dropped at the first use after mayfly-guest has counted a fork in the addon's page.
"use strict";

// The layout of the addon's block.
const FORKS = 3;
const NUMBERS_OFFSET = 32;

// How many results of each Node computes ahead.
const UUIDS_AHEAD = 128;
const INTEGERS_AHEAD = 1024;

// V8's own generator cannot be reseeded.
function replaceMathRandom({ block, drawNumbers }) {
  const page = new Int32Array(block);
  const numbers = new Float64Array(block, NUMBERS_OFFSET);
  const state = new Int32Array(2);
  const [LEFT, DRAWN_IN] = [0, 1];
  Math.random = {
    random() {
      if (state[LEFT] === 0 || state[DRAWN_IN] !== page[FORKS]) {
        state[DRAWN_IN] = page[FORKS];
        drawNumbers();
        state[LEFT] = numbers.length;
      }
      return numbers[--state[LEFT]];
    },
  }.random;
}

// Loading `crypto` would add a seventh to the start of every program. Node appends each built-in
// module to this list before it hands the module out, and appending consults the prototype.
function afterLoading(actions) {
  const loaded = process.moduleLoadList;
  const act = (entry) => {
    const action = actions.get(entry);
    if (actions.delete(entry)) action();
  };
  const set = (target, key, entry, receiver) => {
    const isSet = Reflect.set(target, key, entry, receiver);
    act(entry);
    return isSet;
  };
  Object.setPrototypeOf(loaded, new Proxy(Object.create(Array.prototype), { set }));
  [...actions.keys()].filter((entry) => loaded.includes(entry)).forEach(act);
}

function guardCaches({ block }) {
  const page = new Int32Array(block);

  const guard = (owner, name, ahead, ...harmless) => {
    const original = owner[name];
    if (!original) return;
    let drawnIn = page[FORKS];
    owner[name] = new Proxy(original, {
      apply(_, self, parameters) {
        if (drawnIn !== page[FORKS]) {
          const forks = page[FORKS];
          for (let i = 0; i < ahead; i++) Reflect.apply(original, self, harmless);
          drawnIn = forks;
        }
        return Reflect.apply(original, self, parameters);
      },
    });
  };
  const guardCrypto = () => {
    guard(require("crypto"), "randomUUID", UUIDS_AHEAD);
    guard(require("crypto"), "randomInt", INTEGERS_AHEAD, 2);
  };
  const guardWebCrypto = () => {
    guard(Object.getPrototypeOf(require("crypto").webcrypto), "randomUUID", UUIDS_AHEAD);
  };
  afterLoading(
    new Map([
      ["NativeModule crypto", guardCrypto],
      ["NativeModule internal/crypto/webcrypto", guardWebCrypto],
    ]),
  );
}

const addon = { exports: {} };
try {
  process.dlopen(addon, `${__dirname}/addon.node`);
} catch {
  // This Node loads no addons, and the program has to run all the same.
}
if (addon.exports.block) {
  const flags = [process.env.NODE_OPTIONS, ...process.execArgv].join(" ");
  if (!/--random[-_]seed/.test(flags)) replaceMathRandom(addon.exports);
  guardCaches(addon.exports);
}
delete require.cache[__filename];
