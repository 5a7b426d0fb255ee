/**
 * Does reads for the conformance suite, whose protocol is at the top of `clients/conformance.toml`.
 *
 * Usage: agent.js get-or-load|ioredis|node-redis SETTINGS
 */

import { connect } from "node:net";
import { createInterface } from "node:readline";

import { type Cache, Client, type Source, wrapIoredis, wrapNodeRedis } from "binsweep";

type Query = (source: Source) => Promise<string>;
type Read = (key: string, query: Query) => Promise<string | null>;

const [flavour = "", json = ""] = process.argv.slice(2);
const given = JSON.parse(json);
const { prefix, ttl } = given;
const sweep = new Client({
  store: given.store,
  timeout: given.timeout,
  claimTtl: given.claim_ttl,
  maxWait: given.max_wait,
  unclaimedTtl: given.unclaimed_ttl,
});
const database = sweep.route({
  primary: { run: (query: Query) => query("primary") },
  replica: { run: (query: Query) => query("replica") },
});
let isDoomed = false;

class LoadFailed extends Error {}

/** Has a doomed agent exit once the cache has answered this method, before binsweep hears of it. */
function dieAfter(redis: object, name: string): void {
  const method = Reflect.get(redis, name);
  Reflect.set(redis, name, async (...args: unknown[]) => {
    const reply = await method.apply(redis, args);
    return isDoomed ? process.exit(1) : reply;
  });
}

/** What an application does without binsweep, inside a request's scope. */
function getAndSet(cache: Pick<Cache<string>, "get" | "set">): Read {
  return (key, query) =>
    sweep.scope(async () => {
      let value = await cache.get(key);
      if (value == null) await cache.set(key, (value = await database.run(query)), ttl);
      return value;
    });
}

const flavours: Record<string, () => Promise<Read>> = {
  async "get-or-load"() {
    const { Redis } = await import("ioredis");
    const redis = new Redis(given.cache);
    dieAfter(redis, "setex");
    const cache: Cache<string> = {
      get: (key) => redis.get(key),
      set: (key, value, ttl) => redis.setex(key, Number(ttl), value),
      delete: (key) => redis.del(key),
    };
    return (key, query) => sweep.getOrLoad(cache, prefix + key, query, { ttl });
  },

  async ioredis() {
    const { Redis } = await import("ioredis");
    const redis = new Redis(given.cache, { keyPrefix: prefix });
    dieAfter(redis, "set");
    wrapIoredis(sweep, redis, { keys: ["t:*"] });
    return getAndSet({
      get: (key) => redis.get(key),
      set: (key, value) => redis.set(key, value, "EX", ttl),
    });
  },

  async "node-redis"() {
    const { createClient } = await import("redis");
    const redis = createClient({ url: given.cache, keyPrefix: prefix });
    dieAfter(Object.getPrototypeOf(redis), "set");
    await wrapNodeRedis(sweep, redis, { keys: ["t:*"] }).connect();
    return getAndSet({
      get: (key) => redis.get(key),
      set: (key, value) => redis.set(key, value, { expiration: { type: "EX", value: ttl } }),
    });
  },
};

const read = await flavours[flavour]?.();
if (!read) throw new Error(`there is no flavour ${flavour}`);
const [host, port] = given.runner.split(":");
const runner = connect({ host, port, noDelay: true });
const answers = new Map<number, (answer: { value?: string; dies?: boolean }) => void>();
const send = (message: object) => runner.write(`${JSON.stringify(message)}\n`);

function load(number: number, source: Source): Promise<string> {
  send({ load: number, source });
  return new Promise((resolve, reject) => {
    answers.set(number, ({ value, dies = false }) => {
      isDoomed ||= dies;
      if (value === undefined) reject(new LoadFailed());
      else resolve(value);
    });
  });
}

for await (const line of createInterface(runner)) {
  const message = JSON.parse(line);
  if ("loaded" in message) {
    answers.get(message.loaded)?.(message);
    continue;
  }
  void read(message.key, (source) => load(message.read, source))
    .catch((error) => (error instanceof LoadFailed ? null : Promise.reject(error)))
    .then((value) => send({ result: message.read, value }));
}
process.exit();
