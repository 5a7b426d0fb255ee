/** The client: `getOrLoad` for any cache, and the request scope that the adapters use. */

import { AsyncLocalStorage } from "node:async_hooks";
import type { ServerResponse } from "node:http";
import { isDeepStrictEqual } from "node:util";

import { type ClaimOptions, Fills } from "./fills.js";
import type { Key } from "./keys.js";
import type { Miss, Source } from "./miss.js";
import { route } from "./route.js";
import { Scope } from "./scope.js";
import { checkSettings, demand, isCount, type Settings } from "./settings.js";

type Eventually<T> = T | PromiseLike<T>;

/** Each method must wait for the cache's reply. */
export interface Cache<Value, K extends Key = string> {
  /** Gives `null` or `undefined` for a miss. */
  get(key: K): Eventually<Value | null | undefined>;
  /** `ttl` is in seconds, or `null` for no expiry. */
  set(key: K, value: Value, ttl: number | null): unknown;
  delete(key: K): unknown;
}

/** Reads the row in a new snapshot. It gives `null` or `undefined` if there is none. */
export type Load<Value> = (source: Source) => Eventually<Value | null | undefined>;

export interface LoadOptions<Value> extends ClaimOptions {
  /** In seconds, or `null` for no expiry. */
  ttl: number | null;
  /** Cuts up to this share from the TTL, at random. */
  jitter?: number;
  /** Caches this value for so many seconds when there is no row, and reads it as `null`. */
  notFound?: { value: Value; ttl: number };
}

/** A process needs one. It connects at its first miss. */
export class Client {
  readonly #fills: Fills;
  readonly #scope = new AsyncLocalStorage<Scope>();
  /** The miss of the innermost `getOrLoad` that must read the primary. */
  readonly #markedMiss = new AsyncLocalStorage<Miss>();

  constructor(settings: Settings = {}) {
    this.#fills = new Fills(checkSettings(settings));
  }

  /** @internal */
  get fills(): Fills {
    return this.#fills;
  }

  /** @internal */
  get currentScope(): Scope | undefined {
    const scope = this.#scope.getStore();
    return scope?.hasEnded ? undefined : scope;
  }

  /** The cached value, or else what `load` gives. `key` is the whole key, with its prefix. */
  async getOrLoad<Value, K extends Key = string>(
    cache: Cache<Value, K>,
    key: NoInfer<K>,
    load: Load<Value>,
    options: LoadOptions<Value>,
  ): Promise<Value | null> {
    checkOptions(options);
    let cached = null as Value | null;
    const look = async () => (cached = (await cache.get(key)) ?? null) !== null;
    const miss = (await look()) ? undefined : await this.#fills.begin(key, look, options);
    if (!miss) {
      return options.notFound && isDeepStrictEqual(cached, options.notFound.value) ? null : cached;
    }
    try {
      if (miss.isAbsent) return null;
      const value = (await this.#load(miss, load)) ?? null;
      const entry = value === null ? options.notFound : { value, ttl: options.ttl };
      if (entry && miss.mayFill) {
        const ttl = this.#ttlOf(miss, entry.ttl, options.jitter ?? 0);
        const stored = (async () => await cache.set(key, entry.value, ttl))();
        const landed = stored.then(() => true);
        await this.#fills.confirm(miss, landed, () => cache.delete(key));
        await stored;
      }
      return value;
    } finally {
      await this.#fills.giveBack(miss);
    }
  }

  /** Call it after a commit, to read that write at once. It is false if no mark could be set. */
  async written<K extends Key = string>(
    cache: Pick<Cache<unknown, K>, "delete">,
    key: NoInfer<K>,
  ): Promise<boolean> {
    const isMarked = await this.#fills.mark(key);
    // The request's next miss must ask for the mark.
    const missed = this.currentScope?.find(key);
    if (missed) await this.#fills.giveBack(missed.miss);
    await cache.delete(key);
    return isMarked;
  }

  /** Runs one request or job, and then gives back the claims that it has not filled. */
  async scope<T>(job: () => Eventually<T>): Promise<T> {
    const scope = new Scope(this.#fills);
    try {
      return await this.#scope.run(scope, job);
    } finally {
      await scope.end();
    }
  }

  /** Gives each request a scope, in Express, Connect or a plain HTTP server. */
  readonly middleware = (_request: unknown, response: ServerResponse, next: () => void): void => {
    const scope = new Scope(this.#fills);
    // The handler's `end` counts and the socket's does not, so that a slow load is cached even if
    // its caller has hung up. A `set` that comes straight after the response is in time too.
    const end = response.end.bind(response) as (...args: unknown[]) => ServerResponse;
    response.end = (...args: unknown[]) => {
      const finish = () => setImmediate(() => void scope.end());
      if (response.closed) finish();
      else response.once("close", finish);
      return end(...args);
    };
    this.#scope.run(scope, next);
  };

  /** Where a query must go now: the primary while this request loads a marked key. */
  source(): Source {
    const isMarked = this.#markedMiss.getStore()?.isLoading || this.currentScope?.needsPrimary;
    return isMarked ? "primary" : "replica";
  }

  /** Stands in for the replica's pool, and hands each call to the pool that `source` names. */
  route<Pool extends object>(pools: Record<Source, Pool>): Pool {
    demand(Boolean(pools.primary && pools.replica), "route needs { primary, replica }");
    return route(() => pools[this.source()]);
  }

  /** Closes the connection to the store. An idle one does not keep the process alive. */
  close(): void {
    this.#fills.close();
  }

  #load<Value>(miss: Miss, load: Load<Value>) {
    const { source } = miss;
    return source === "primary" ? this.#markedMiss.run(miss, load, source) : load(source);
  }

  #ttlOf(miss: Miss, wanted: number | null, jitter: number): number | null {
    const ttl = wanted === null ? null : wanted - Math.floor(wanted * jitter * Math.random());
    if (miss.token !== undefined) return ttl;
    return Math.min(ttl ?? Infinity, this.#fills.settings.unclaimedTtl);
  }
}

function checkOptions({ ttl, jitter = 0, notFound }: Partial<LoadOptions<unknown>> = {}): void {
  // Some caches take 0 for no expiry, and it would pass for a short TTL.
  demand(ttl === null || isCount(ttl), "ttl must be whole seconds above 0, or null for no expiry");
  demand(!notFound || isCount(notFound.ttl), "notFound.ttl must be whole seconds above 0");
  demand(jitter >= 0 && jitter <= 1, "jitter must be between 0 and 1");
}
