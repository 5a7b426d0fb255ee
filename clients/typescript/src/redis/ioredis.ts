/** The adapter for ioredis: `Redis`, with or without Sentinel, and `Cluster`. */

import type { Client } from "../client.js";
import type { Key } from "../keys.js";
import { demand } from "../settings.js";
import { Adapter, type Extras, type WrapOptions } from "./adapter.js";
import type { Dialect } from "./dialect.js";
import { shorten, unitOf } from "./expiry.js";

interface Ioredis {
  options: { keyPrefix?: Key | undefined };
  getBuffer: unknown;
}

/** The options of `set` come after its key and its value. */
const FIRST_OPTION = 2;

const dialect: Omit<Dialect, "prefix" | "isOwnBatch"> = {
  spellings: (command) => [command.toLowerCase(), `${command.toLowerCase()}Buffer`],
  normalise: (args) => (args.some(Array.isArray) ? args.flat() : args),
  shortenSet(args, seconds) {
    for (let at = FIRST_OPTION; at < args.length - 1; at++) {
      const unit = unitOf(args[at]);
      if (unit) return args.with(at + 1, shorten(args[at + 1], unit, seconds));
    }
    return [...args.filter((_, at) => !isOption(args, at, "KEEPTTL")), "EX", seconds];
  },
  setReturnsOldValue: (args) => args.some((_, at) => isOption(args, at, "GET")),
  batch: { starts: ["pipeline", "multi"], sends: ["exec"] },
  // A batch gives an error and a result for each command.
  hidesFailure: (reply) => Array.isArray(reply) && reply.some(([error]) => error !== null),
};

/** Has the client fill the listed keys under claims. It changes the client, and returns it. */
export function wrapIoredis<Redis extends Ioredis>(
  sweep: Client,
  redis: Redis,
  options: WrapOptions,
): Redis & Extras {
  demand(typeof redis?.getBuffer === "function", "wrapIoredis needs a client of ioredis");
  // A Cluster copies the prefix from its `redisOptions` to here.
  const prefix = redis.options.keyPrefix ?? "";
  // Auto-pipelining calls the client's `pipeline` too, and keeps the unsent ones in this field.
  const internals = redis as { _autoPipelines?: Map<string, object> };
  const isOwnBatch = (batch: object) =>
    [...(internals._autoPipelines?.values() ?? [])].includes(batch);
  new Adapter(sweep, redis, { ...dialect, prefix, isOwnBatch }, options).install();
  return redis as Redis & Extras;
}

function isOption(args: unknown[], at: number, word: string): boolean {
  return at >= FIRST_OPTION && String(args[at]).toUpperCase() === word;
}
