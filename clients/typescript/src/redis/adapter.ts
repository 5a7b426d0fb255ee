/**
 * Wraps the string commands of a Redis client. A miss of a listed key takes a claim, and the `set`
 * that follows in the same scope is its fill. Other keys pass straight through.
 */

import type { Cache, Client, Load, LoadOptions } from "../client.js";
import { compileGlobs, type Key } from "../keys.js";
import type { Remove } from "../removals.js";
import { demand } from "../settings.js";
import {
  type Dialect,
  type Handler,
  methodOf,
  replace,
  type Send,
  splitCallback,
  withCallback,
} from "./dialect.js";
import { shorten, type Unit } from "./expiry.js";
import { type Finish, Writes } from "./writes.js";

export interface WrapOptions {
  /** Globs for the keys that binsweep's rules cover, without the client's `keyPrefix`. */
  keys: readonly string[];
}

/** What a wrapped client gains. Every key is given without the client's `keyPrefix`. */
export interface Extras {
  getOrLoad(key: Key, load: Load<string>, options: LoadOptions<string>): Promise<string | null>;
  /** Call it after a commit, to read that write at once. It is false if no mark could be set. */
  written(key: Key): Promise<boolean>;
}

/** These take a key and then an expiry in this unit, but for `set`, which has options. */
const SETS = { set: undefined, setEx: "EX", pSetEx: "PX" } as const;
const EXPIRES = { expire: "EX", pExpire: "PX", expireAt: "EXAT", pExpireAt: "PXAT" } as const;

/** A `set` of a listed key, and what is to become of it. */
interface Write {
  /** What to send, or `undefined` if the value is not to be stored. */
  args: unknown[] | undefined;
  returnsOldValue: boolean;
  finish: Finish;
}

export class Adapter {
  readonly #sweep: Client;
  readonly #redis: object;
  readonly #dialect: Dialect;
  readonly #listed: RegExp;
  readonly #writes: Writes;
  /** The client's methods from before they were replaced. */
  readonly #bare: Record<"get" | "set" | "setEx" | "del", (...args: unknown[]) => unknown>;

  constructor(sweep: Client, redis: object, dialect: Dialect, options?: WrapOptions) {
    const globs = options?.keys ?? [];
    demand(
      Array.isArray(globs) && globs.length > 0 && globs.every((glob) => typeof glob === "string"),
      'keys must list globs for the keys that binsweep\'s rules cover, such as ["product:*"]',
    );
    demand(!("getOrLoad" in redis), "this client is wrapped already: list all its keys at once");
    this.#sweep = sweep;
    this.#redis = redis;
    this.#dialect = dialect;
    this.#listed = compileGlobs(globs);
    this.#writes = new Writes(sweep);
    const bare = (command: string) =>
      methodOf(redis, dialect.spellings(command)[0] ?? command).bind(redis);
    this.#bare = { get: bare("get"), set: bare("set"), setEx: bare("setEx"), del: bare("del") };
  }

  /** Replaces the client's methods. */
  install(): void {
    const redis = this.#redis;
    for (const command of ["get", "getEx"]) {
      this.#onListedKey(redis, command, (send, args) =>
        withCallback(args, (rest) => this.#get(send, rest)),
      );
    }
    this.#on(redis, "mGet", (send, args) => withCallback(args, (rest) => this.#mGet(send, rest)));
    for (const [command, unit] of Object.entries(SETS)) {
      this.#onListedKey(redis, command, (send, args) =>
        withCallback(args, (rest) => this.#set(send, this.#plan(rest, unit))),
      );
    }
    this.#on(redis, "mSet", (send, args, self) => this.#mSet(send, args, self));
    this.#limitExpires(redis);
    replace(redis, this.#dialect.batch.starts, (send, args) => this.#startBatch(send, args));
    Object.assign(redis, this.#extras());
  }

  async #get(send: Send, args: unknown[]): Promise<unknown> {
    let value = await send(args);
    const scope = value === null && this.#sweep.currentScope;
    if (scope) {
      const look = async () => (value = await send(args)) !== null;
      await scope.miss(this.#wholeKey(args[0]), look, this.#remover(args[0]));
    }
    return value;
  }

  async #mGet(send: Send, args: unknown[]): Promise<unknown> {
    const values = (await send(args)) as unknown[];
    const missing = args.flat().filter((key, at) => values[at] === null && this.#isListed(key));
    await this.#sweep.currentScope?.missMany(
      missing.map((key) => [this.#wholeKey(key), this.#remover(key)]),
    );
    return values;
  }

  /** It sends before it awaits anything, so that the application's commands keep their order. */
  async #set(send: Send, { args, returnsOldValue, finish }: Write): Promise<unknown> {
    // To the application, a value that is not stored looks like one that was evicted at once.
    const reply = (async () => (args ? await send(args) : returnsOldValue ? null : "OK"))();
    await finish(reply.then(() => true));
    return reply;
  }

  /** Each listed key gets a `set` of its own, since each has its own claim. */
  #mSet(send: Send, args: unknown[], self: object): unknown {
    const pairs = pairsOf(splitCallback(args)[0]);
    const listed = pairs.filter(([key]) => this.#isListed(key));
    if (listed.length === 0) return send(args);
    const others = pairs.filter(([key]) => !this.#isListed(key)).flat();
    return withCallback(args, async () => {
      const sets = listed.map((pair) => methodOf(self, "set").apply(self, pair));
      await Promise.all(others.length > 0 ? [...sets, send([others])] : sets);
      return "OK";
    });
  }

  #plan(args: unknown[], unit: Unit | undefined): Write {
    const [key, expiry] = args;
    const { ttl, finish } = this.#writes.plan(this.#wholeKey(key), this.#remover(key));
    const returnsOldValue = !unit && this.#dialect.setReturnsOldValue(args);
    if (typeof ttl === "number") {
      args = unit ? args.with(1, shorten(expiry, unit, ttl)) : this.#dialect.shortenSet(args, ttl);
    }
    return { args: ttl === "not stored" ? undefined : args, returnsOldValue, finish };
  }

  /** The `expire` that often follows a `set` must not undo a short TTL. */
  #limitExpires(target: object): void {
    for (const [command, unit] of Object.entries(EXPIRES)) {
      this.#onListedKey(target, command, (send, args) => {
        const left = this.#writes.unclaimed.secondsLeft(this.#wholeKey(args[0]));
        const isLimited = left !== undefined && args.length > 1;
        return send(isLimited ? args.with(1, shorten(args[1], unit, left)) : args);
      });
    }
  }

  /** The `set` after a read in a batch must not pass for one that follows no miss. */
  #noteReads(batch: object): void {
    for (const command of ["get", "getEx", "mGet"]) {
      this.#on(batch, command, (send, args) => {
        const scope = this.#dialect.isOwnBatch(batch) ? undefined : this.#sweep.currentScope;
        for (const key of command === "mGet" ? args.flat() : args.flat().slice(0, 1)) {
          if (this.#isListed(key)) scope?.noteReadInBatch(this.#wholeKey(key));
        }
        return send(args);
      });
    }
  }

  #startBatch(send: Send, args: unknown[]): unknown {
    // ioredis takes a list of commands here, which must wait until the batch is wrapped.
    const hasCommands = Array.isArray(args[0]);
    const batch = send(hasCommands ? args.with(0, []) : args) as object;
    this.#wrapBatch(batch);
    if (hasCommands && "addBatch" in batch) methodOf(batch, "addBatch").call(batch, args[0]);
    return batch;
  }

  /** The fills in a pipeline or a transaction are confirmed when all of it has been answered. */
  #wrapBatch(batch: object): void {
    const queued: Finish[] = [];
    for (const [command, unit] of Object.entries(SETS)) {
      this.#onListedKey(batch, command, (send, args) => {
        const [rest, callback] = splitCallback(args);
        const write = this.#plan(rest, unit);
        queued.push(write.finish);
        if (write.args) return send([...write.args, ...callback]);
        // Another command takes its place, so that each reply keeps its position.
        const [standIn, argument] = write.returnsOldValue ? ["get", rest[0]] : ["echo", "OK"];
        return methodOf(batch, standIn).call(batch, argument, ...callback);
      });
    }
    this.#limitExpires(batch);
    this.#noteReads(batch);
    replace(batch, this.#dialect.batch.sends, (send, args) => {
      const finishes = queued.splice(0);
      if (finishes.length === 0) return send(args);
      return withCallback(args, async (rest) => {
        const reply = (async () => await send(rest))();
        const landed = reply.then((replies) => !this.#dialect.hidesFailure(replies));
        await Promise.all(finishes.map((finish) => finish(landed)));
        return reply;
      });
    });
  }

  #extras(): Extras {
    const cacheOf = (key: Key): Cache<string, Key> => ({
      get: async () => ((await this.#bare.get(key)) as Key | null)?.toString(),
      set: (whole, value, ttl) => {
        this.#writes.unclaimed.delete(whole);
        return ttl === null ? this.#bare.set(key, value) : this.#bare.setEx(key, ttl, value);
      },
      delete: this.#remover(key),
    });
    return {
      getOrLoad: (key, load, options) => {
        const dependsOn = options?.dependsOn?.map((each) => this.#wholeKey(each));
        const whole = this.#wholeKey(key);
        return this.#sweep.getOrLoad(cacheOf(key), whole, load, { ...options, dependsOn });
      },
      written: (key) => this.#sweep.written(cacheOf(key), this.#wholeKey(key)),
    };
  }

  #isListed(key: unknown): boolean {
    return this.#listed.test(String(key));
  }

  #wholeKey(key: unknown): Key {
    const { prefix } = this.#dialect;
    const own = Buffer.isBuffer(key) ? key : String(key);
    if (typeof prefix === "string" && typeof own === "string") return prefix + own;
    return Buffer.concat([Buffer.from(prefix), Buffer.from(own)]);
  }

  /** It goes through the client itself, since one derived from it may have an abort signal. */
  #remover(key: unknown): Remove {
    return () => this.#bare.del(key);
  }

  #onListedKey(target: object, command: string, handle: Handler): void {
    this.#on(target, command, (send, given, self) => {
      const args = this.#dialect.normalise(given);
      const isOurs = this.#isListed(args[0]) && !this.#dialect.isOwnBatch(target);
      return isOurs ? handle(send, args, self) : send(given);
    });
  }

  #on(target: object, command: string, handle: Handler): void {
    replace(target, this.#dialect.spellings(command), handle);
  }
}

/** The keys and values of an `mset`, which may come as a list, as pairs, an object or a map. */
function pairsOf(args: unknown[]): unknown[][] {
  const list = args.flat(2);
  const [first] = list;
  if (list.length === 1) return first instanceof Map ? [...first] : Object.entries(first ?? {});
  return list.flatMap((_, at) => (at % 2 === 0 ? [list.slice(at, at + 2)] : []));
}
