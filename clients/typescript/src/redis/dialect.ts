/** What differs between the Redis clients, and the means to replace their methods. */

import type { Key } from "../keys.js";

type Method = (this: object, ...args: unknown[]) => unknown;
/** Calls the method that was replaced. */
export type Send = (args: unknown[]) => unknown;
export type Handler = (send: Send, args: unknown[], self: object) => unknown;

export interface Dialect {
  /** What the client puts before each key. */
  prefix: Key;
  /** The names of a command's methods, given its name in camel case. */
  spellings(command: string): string[];
  /** The arguments as the client reads them. */
  normalise(args: unknown[]): unknown[];
  /** The arguments of `set`, with a TTL of at most so many seconds. */
  shortenSet(args: unknown[], seconds: number): unknown[];
  /** Whether these arguments of `set` ask for the key's old value. */
  setReturnsOldValue(args: unknown[]): boolean;
  /** The client's methods that start a pipeline or a transaction, and its methods that send it. */
  batch: { starts: string[]; sends: string[] };
  /** Whether the client has made this batch by itself, for commands that have been handled. */
  isOwnBatch(batch: object): boolean;
  /** Whether this reply to a batch hides a command that has failed, and so may yet land. */
  hidesFailure(reply: unknown): boolean;
}

export function methodOf(target: object, name: string): Method {
  return Reflect.get(target, name) as Method;
}

/** Replaces those of the methods that the target has, on that object alone. */
export function replace(target: object, names: string[], handle: Handler): void {
  for (const name of names) {
    if (!(name in target)) continue;
    const original = methodOf(target, name);
    const replacement: Method = function (...args) {
      return handle((given) => original.apply(this, given), args, this);
    };
    Reflect.set(target, name, replacement);
  }
}

/** Splits off the callback that ioredis accepts as a last argument. */
export function splitCallback(args: unknown[]): [unknown[], Method[]] {
  const last = args.at(-1);
  return typeof last === "function" ? [args.slice(0, -1), [last as Method]] : [args, []];
}

/** Runs `command` with the arguments, and tells their callback too if they end with one. */
export function withCallback(args: unknown[], command: (args: unknown[]) => Promise<unknown>) {
  const [rest, [callback]] = splitCallback(args);
  const reply = command(rest);
  if (callback) {
    reply.then(
      (value) => process.nextTick(callback, null, value),
      (error) => process.nextTick(callback, error),
    );
  }
  return reply;
}
