/** The adapter for node-redis: a client, a pool, a Cluster or a Sentinel. */

import type { Client } from "../client.js";
import type { Key } from "../keys.js";
import { demand } from "../settings.js";
import { Adapter, type Extras, type WrapOptions } from "./adapter.js";
import type { Dialect } from "./dialect.js";
import { shorten, unitOf } from "./expiry.js";

interface NodeRedis {
  setEx: unknown;
}

/** Each of node-redis's four kinds of client has these, though it does not document them. */
interface Internals {
  /** The object that the client inherits from, as do those from `withTypeMapping` and the like. */
  _self?: object;
  _keyPrefix?: Key;
}

interface SetOptions {
  expiration?: string | { type: string; value?: unknown };
  [name: string]: unknown;
}

const dialect: Omit<Dialect, "prefix"> = {
  spellings: (command) => [command, command.toUpperCase()],
  normalise: (args) => args,
  shortenSet([key, value, given], seconds) {
    const options = (given ?? {}) as SetOptions;
    const [word, wanted] = expiryOf(options);
    const type = unitOf(word);
    const expiration =
      type && wanted !== undefined
        ? { type, value: shorten(wanted, type, seconds) }
        : { type: "EX", value: seconds };
    return [key, value, { ...options, expiration }];
  },
  setReturnsOldValue: ([, , options]) => Boolean((options as SetOptions | undefined)?.GET),
  batch: { starts: ["multi", "MULTI"], sends: ["exec", "EXEC", "execAsPipeline"] },
  isOwnBatch: () => false,
  // A batch rejects if any of its commands fails.
  hidesFailure: () => false,
};

/** Has the client fill the listed keys under claims. It changes the client, and returns it. */
export function wrapNodeRedis<Redis extends NodeRedis>(
  sweep: Client,
  redis: Redis,
  options: WrapOptions,
): Redis & Extras {
  const { _self: shared, _keyPrefix: prefix = "" } = (redis ?? {}) as Internals;
  demand(
    typeof redis?.setEx === "function" && shared !== undefined,
    "wrapNodeRedis needs a client of node-redis 5 or later",
  );
  new Adapter(sweep, shared ?? redis, { ...dialect, prefix }, options).install();
  return redis as Redis & Extras;
}

/** The expiry that node-redis would send: `expiration`, or else the first of the older options. */
function expiryOf(options: SetOptions): [unit?: string, value?: unknown] {
  const { expiration } = options;
  if (typeof expiration === "object" && expiration) return [expiration.type, expiration.value];
  if (expiration) return [expiration];
  const unit = ["EX", "PX", "EXAT", "PXAT"].find((each) => options[each] !== undefined);
  return unit ? [unit, options[unit]] : [];
}
