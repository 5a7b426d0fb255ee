/** What the conformance suite leaves out of the adapters. */

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer, get as httpGet, type RequestListener } from "node:http";
import { after, describe, test, type TestContext } from "node:test";

import { type Extras, wrapIoredis, wrapNodeRedis } from "binsweep";
import { Cluster, Redis, type RedisOptions } from "ioredis";
import { createPool, type RowDataPacket } from "mysql2";
import { createClient, createClientPool, createCluster, RESP_TYPES } from "redis";

import { bare, env, FULL, isFree, lifeOf, listen, newClient, newKey, overtake } from "./support.js";
import { proxyTo, SHORT, startCluster, until } from "./support.js";

const url = env("CACHE");
const keyPrefix = "é:";
const listed = { keys: ["k:*"] };
const sweep = newClient();
const cluster = await startCluster();

/** One spelling for what both libraries do. */
interface Commands extends Extras {
  get(key: string): Promise<unknown>;
  set(key: string, value: string): Promise<unknown>;
  expire(key: string, seconds: number): Promise<unknown>;
  multi(): Batch;
}

interface Batch {
  set(key: string, value: string): Batch;
  expire(key: string, seconds: number): Batch;
  exec(): Promise<unknown[] | null>;
}

function ioredis(options: Omit<RedisOptions, "replyMapping"> = {}, client = sweep, at = url) {
  const redis = wrapIoredis(client, new Redis(at, options), listed);
  closers.push(() => redis.disconnect());
  return redis;
}

const closers: (() => unknown)[] = [];
after(() => closers.forEach((close) => close()));

const io = ioredis();
const node = await wrapNodeRedis(sweep, createClient({ url }), listed).connect();
const ioCluster = new Cluster([{ host: "127.0.0.1", port: cluster.port }], {
  redisOptions: { keyPrefix },
  enableAutoPipelining: true,
});
const nodeClient = createClient({ url, keyPrefix });
const nodePool = createClientPool({ url, keyPrefix });
const nodeCluster = createCluster({
  rootNodes: [{ url: `redis://127.0.0.1:${cluster.port}` }],
  keyPrefix,
});
for (const each of [nodeClient, nodePool, nodeCluster]) await each.connect();
closers.push(() => ioCluster.disconnect());
closers.push(...[node, nodeClient, nodePool, nodeCluster].map((each) => () => each.destroy()));

const kinds: [string, Commands, Redis][] = [
  ["ioredis", ioredis({ keyPrefix }), bare],
  ["ioredis with auto-pipelining", ioredis({ keyPrefix, enableAutoPipelining: true }), bare],
  ["an ioredis Cluster", wrapIoredis(sweep, ioCluster, listed), cluster.node],
  ["node-redis", wrapNodeRedis(sweep, nodeClient, listed), bare],
  ["a node-redis pool", wrapNodeRedis(sweep, nodePool, listed), bare],
  ["a node-redis Cluster", wrapNodeRedis(sweep, nodeCluster, listed), cluster.node],
];

for (const [name, redis, server] of kinds) {
  const life = (key: string) => lifeOf(keyPrefix + key, server);
  const fills = {
    "set and expire": (key: string) => Promise.all([redis.set(key, "v"), redis.expire(key, FULL)]),
    "a transaction": (key: string) => redis.multi().set(key, "v").expire(key, FULL).exec(),
  };

  describe(name, () => {
    for (const [way, fill] of Object.entries(fills)) {
      test(`a fill by ${way} stays only if its claim holds`, async () => {
        const [kept, overtaken, plain, unscoped] = [newKey(), newKey(), newKey(), newKey()];
        await fill(unscoped);
        await sweep.scope(async () => {
          assert.equal(await redis.get(kept), null);
          await redis.get(overtaken);
          await overtake(keyPrefix + overtaken);
          for (const key of [kept, overtaken, plain]) await fill(key);
          const lives = await Promise.all([kept, overtaken, plain, unscoped].map(life));
          assert.deepEqual(lives, ["full", "absent", "full", "short"]);
          assert(await isFree(keyPrefix + kept));
        });
      });
    }

    test("a reader with no right to fill stores nothing, and gets its replies", async () => {
      const key = newKey();
      await sweep.scope(async () => {
        await Promise.all([redis.get(key), redis.get(key), redis.get(key)]);
        await redis.set(key, "first");
        assert.equal(await redis.set(key, "second"), "OK");
        assert.deepEqual((await redis.multi().set(key, "third").exec())?.flat().at(-1), "OK");
      });
      assert.equal(await redis.get(key), "first");
    });

    test("a key that is not listed is left alone", async () => {
      const key = `session:${newKey()}`;
      await sweep.scope(async () => {
        await redis.get(key);
        assert(await isFree(keyPrefix + key));
        await overtake(keyPrefix + key);
        await redis.set(key, "v");
      });
      assert.equal(await life(key), "endless");
    });

    test("getOrLoad and written put the prefix on each key", async () => {
      const [key, list, ttl] = [newKey(), newKey(), FULL];
      await sweep.scope(async () => {
        assert.equal(await redis.getOrLoad(key, String, { ttl }), "replica");
        assert.equal(await life(key), "full");
        assert(await redis.written(key));
        assert.equal(await redis.getOrLoad(key, () => sweep.source(), { ttl }), "primary");
        assert.equal(await redis.getOrLoad(list, String, { ttl, dependsOn: [key] }), "primary");
      });
    });
  });
}

describe("each form of a command", () => {
  const at = () => Date.now() + FULL * 1000;
  const sets: ((key: string) => Promise<unknown>)[] = [
    (key) => io.set(key, "EX", "EX", FULL, "NX"),
    (key) => io.set(key, "v", "PX", String(FULL * 1000)),
    (key) => io.set(key, "v", "EXAT", Math.floor(at() / 1000)),
    (key) => io.setBuffer(Buffer.from(key), "v", "PXAT", at(), "GET"),
    (key) => io.set(key, "v", "KEEPTTL"),
    (key) => io.setex(key, FULL, "v"),
    (key) => io.psetex(key, FULL * 1000, "v"),
    (key) => io.mset(new Map([[key, "v"]])),
    (key) => io.mset("other", "v", key, "v"),
    (key) => io.pipeline([["setex", key, FULL, "v"]]).exec(),
    (key) => io.multi([["set", key, "v"]]).exec(),
    (key) => io.pipeline().set(key, "v").pexpireat(key, at()).exec(),
    (key) => new Promise((done) => io.set(key, "v", done)),
    (key) => new Promise((done) => io.pipeline().set(key, "v").exec(done)),
    (key) => node.SET(key, "v", { EX: FULL, NX: true }),
    (key) => node.set(key, "v", { PX: FULL * 1000 }),
    (key) => node.set(key, "v", { expiration: { type: "PXAT", value: at() } }),
    (key) => node.set(key, "v", { expiration: "KEEPTTL" }),
    (key) => node.setEx(Buffer.from(key), FULL, "v"),
    (key) => node.pSetEx(key, FULL * 1000, "v"),
    (key) => node.mSet({ [key]: "v", other: "v" }),
    (key) => node.mSet([[key, "v"]]),
    (key) => node.set(key, "v").then(() => node.expireAt(key, new Date(at()))),
    (key) => node.MULTI().setEx(key, FULL, "v").execAsPipeline(),
    (key) => node.withAbortSignal(new AbortController().signal).set(key, "v"),
  ];

  test("a set keeps its TTL, but goes under a void claim and is short with no scope", async () => {
    for (const set of sets) {
      const keys = [newKey(), newKey(), newKey(), newKey()] as const;
      const [kept, plain, overtaken, unscoped] = keys;
      await set(unscoped);
      await sweep.scope(async () => {
        await io.mget(kept, overtaken);
        await overtake(overtaken);
        for (const key of [kept, plain, overtaken]) await set(key);
        const lives = await Promise.all(keys.map((key) => lifeOf(key)));
        assert.match(lives.join(), /^(full|endless),\1,absent,short$/, String(set));
      });
    }
  });

  test("a set after a read in a batch is short", async () => {
    const reads: ((key: string) => Promise<unknown>)[] = [
      (key) => io.pipeline().get(key).exec(),
      (key) => io.multi([["mget", "other", key]]).exec(),
      (key) => node.multi().mGet(["other", key]).exec(),
    ];
    for (const read of reads) {
      const key = newKey();
      await sweep.scope(() => read(key).then(() => io.setex(key, FULL, "v")));
      assert.equal(await lifeOf(key), "short", String(read));
    }
  });

  test("a TTL that is short already is not lengthened", async () => {
    const [first, second] = [newKey(), newKey()];
    await io.set(first, "v", "PX", SHORT * 500);
    await node.set(second, "v", { EX: SHORT / 2 });
    assert(Math.max(await bare.ttl(first), await bare.ttl(second)) <= SHORT / 2);
  });

  test("a miss takes a claim, and the scope's end gives it back", async () => {
    const gets: ((key: string) => Promise<unknown>)[] = [
      (key) => io.getBuffer(Buffer.from(key)),
      (key) => io.getex(key, "EX", FULL),
      (key) => io.mgetBuffer([key, "other", key]),
      (key) => new Promise((done) => io.get(key, done)),
      (key) => node.GET(key),
      (key) => node.mGet(["other", key]),
      (key) => node.withTypeMapping({ [RESP_TYPES.BLOB_STRING]: Buffer }).get(key),
    ];
    for (const get of gets) {
      const key = newKey();
      assert(!(await sweep.scope(() => get(key).then(() => isFree(key)))), String(get));
      assert(await isFree(key), String(get));
    }
  });

  test("bytes stay bytes, in a prefix, a key and a value", async () => {
    const [odd, key] = [Buffer.from([0xff, 0, 0xc3]), Buffer.from(`${newKey()}\xff`, "latin1")];
    const redis = ioredis({ keyPrefix: odd as unknown as string });
    await sweep.scope(async () => {
      await overtake(Buffer.concat([odd, key]));
      await redis.getBuffer(key);
      assert.equal(sweep.source(), "primary");
      await redis.set(key, odd);
    });
    assert.deepEqual(await redis.getBuffer(key), odd);
  });

  test("a glob covers whole keys, and only *, ? and brackets are special", async () => {
    const id = newKey();
    const keys = [`${id}.(a)+:*`, `${id}:?:[0-9][!x]`];
    const redis = wrapIoredis(sweep, new Redis(url), { keys });
    closers.push(() => redis.disconnect());
    const cases = { ".(a)+:\n": "short", ":✓:7y": "short", "x(a)+:": "endless" };
    const more = { ".aa:1": "endless", ":a:7x": "endless", ":a:7yz": "endless" };
    for (const [tail, life] of Object.entries({ ...cases, ...more })) {
      await redis.set(id + tail, "v");
      assert.equal(await lifeOf(id + tail), life, tail);
    }
  });

  test("a mistake in wrapping is named", () => {
    const fresh = new Redis(url, { lazyConnect: true });
    assert.throws(() => wrapIoredis(sweep, fresh, { keys: [] }), /keys must list globs/);
    assert.throws(() => wrapIoredis(sweep, io, listed), /wrapped already/);
    assert.throws(() => wrapIoredis(sweep, node as never, listed), /client of ioredis/);
    assert.throws(() => wrapNodeRedis(sweep, fresh as never, listed), /client of node-redis/);
  });
});

describe("a scope", () => {
  test("a slow task's old value is not taken for the fill of a later miss", async () => {
    const key = newKey();
    await sweep.scope(async () => {
      await Promise.all([io.get(key), io.get(key)]);
      await io.set(key, "old");
      await io.written(key);
      await io.get(key);
      await io.set(key, "old, from the slow task");
    });
    assert.equal(await lifeOf(key), "absent");
  });

  test("the primary is read until each task that missed a marked key has set it", async () => {
    const key = newKey();
    await overtake(key);
    await sweep.scope(async () => {
      await Promise.all([io.get(key), io.get(key)]);
      await io.set(key, "v");
      assert.equal(sweep.source(), "primary");
      await io.set(key, "v");
      assert.equal(sweep.source(), "replica");
    });
  });

  test("a set after the fill deletes the key", async () => {
    const key = newKey();
    await sweep.scope(async () => {
      await io.get(key);
      await io.set(key, "v");
      await io.set(key, "w");
    });
    assert.equal(await lifeOf(key), "absent");
  });

  test("a fill that is not awaited outlives it", async () => {
    const key = newKey();
    let fill: unknown;
    await sweep.scope(() => io.get(key).then(() => void (fill = io.setex(key, FULL, "v"))));
    await fill;
    assert.equal(await lifeOf(key), "full");
  });

  test("its end deletes a void fill that the adapter did not see", async () => {
    const key = newKey();
    await sweep.scope(async () => {
      await io.get(key);
      await overtake(key);
      await io.call("SET", key, "old");
    });
    await until("the key has gone", async () => (await lifeOf(key)) === "absent");
  });

  test("an mget counts once towards the cap, and the end frees its place", async () => {
    const client = newClient({ maxPrimaryReads: 1 });
    const [redis, keys, late] = [ioredis({}, client), [newKey(), newKey()], newKey()];
    const sourceOf = (key: string) =>
      client.scope(() => redis.mget(key).then(() => client.source()));
    await Promise.all([...keys, late].map(overtake));
    await client.scope(async () => {
      await redis.mget(keys);
      assert.deepEqual([client.source(), await sourceOf(late)], ["primary", "replica"]);
      await redis.set(String(keys[1]), "v");
    });
    assert.deepEqual([await redis.mget(keys), await sourceOf(late)], [[null, "v"], "primary"]);
  });

  test("with none, a miss takes no claim, and a set is short and warns once", async () => {
    const [client, key] = [newClient(), newKey()];
    const redis = ioredis({}, client);
    await redis.get(key);
    assert(await isFree(key));
    await Promise.all([redis.set(key, "v"), redis.set(key, "v")]);
    assert.equal(await lifeOf(key), "short");
    assert.equal(client.warnings.length, 1);
    assert.match(String(client.warnings), /full TTL, wrap the job/);
  });

  test("a routed pool reads the primary for a marked key, and keeps callbacks in scope", async (t) => {
    const poolAt = (name: string) => {
      const pool = createPool({ host: "127.0.0.1", port: Number(env(name)), user: "root" });
      t.after(() => pool.end());
      return pool;
    };
    const database = sweep.route({ primary: poolAt("PRIMARY"), replica: poolAt("REPLICA") });
    const query = database.query.bind(database);
    const read = (key: string) =>
      new Promise((done) => {
        void io.get(key, () => {
          query<RowDataPacket[]>("SELECT name FROM shop.users WHERE id = 1", (_, [row]) => {
            void io.setex(key, FULL, row?.name, done);
          });
        });
      });
    const [first, marked, last] = [newKey(), newKey(), newKey()];
    await overtake(marked);
    for (const key of [first, marked, last]) await sweep.scope(() => read(key));
    assert.deepEqual(await bare.mget(first, marked, last), ["Ada", "new", "Ada"]);
    assert.equal(await lifeOf(last), "full");
  });
});

describe("the middleware", () => {
  async function request(t: TestContext, handle: RequestListener) {
    const server = createServer((request, response) =>
      sweep.middleware(request, response, () => handle(request, response)),
    );
    t.after(() => server.close().closeAllConnections());
    return httpGet(`http://127.0.0.1:${await listen(server)}`).on("error", () => {});
  }

  test("takes a set after the response as a fill, and gives other claims back", async (t) => {
    const [filled, unfilled] = [newKey(), newKey()];
    const sent = await request(t, async (_, response) => {
      await io.mget(filled, unfilled);
      response.end();
      await io.setex(filled, FULL, "v");
    });
    await once(sent, "response");
    await until("the claims are free", async () => (await isFree(unfilled)) && isFree(filled));
    assert.equal(await lifeOf(filled), "full");
  });

  test("lets a load finish after its caller has hung up", async (t) => {
    const [filled, unfilled] = [newKey(), newKey()];
    const sent = await request(t, async (_, response) => {
      await io.mget(filled, unfilled);
      sent.destroy();
      await once(response, "close");
      await io.ping();
      await io.setex(filled, FULL, "v");
      response.end();
    });
    await until("it has filled", async () => (await lifeOf(filled)) === "full");
    await until("the other claim is free", () => isFree(unfilled));
  });
});

describe("ioredis on a connection that breaks", () => {
  async function connect(t: TestContext) {
    const proxy = await proxyTo(t, Number(new URL(url).port));
    const settings = { maxRetriesPerRequest: null, retryStrategy: () => 10 };
    const redis = ioredis(settings, sweep, `redis://127.0.0.1:${proxy.port}`);
    await once(redis, "ready");
    return { proxy, redis: redis.on("error", () => {}) };
  }

  test("a fill that is sent again after a write does not stay", async (t) => {
    const [{ proxy, redis }, key] = [await connect(t), newKey()];
    await sweep.scope(async () => {
      await redis.get(key);
      proxy.holdReplies();
      const fill = redis.set(key, "old");
      await until("it has landed once", () => bare.exists(key));
      proxy.goDown();
      await io.written(key);
      proxy.comeBack();
      assert.equal(await fill, "OK");
    });
    assert.equal(await lifeOf(key), "absent");
  });

  test("a fill that times out in the offline queue, and lands later, does not stay", async (t) => {
    const { proxy, redis } = await connect(t);
    const [direct, batched, witness] = [newKey(), newKey(), `witness:${newKey()}`];
    await sweep.scope(async () => {
      await redis.mget(direct, batched);
      proxy.goDown();
      await until("it has noticed", () => redis.status !== "ready");
      redis.options.commandTimeout = 20;
      await assert.rejects(redis.set(direct, "old"), /timed out/);
      await redis.pipeline().set(batched, "old").set(witness, "v").exec();
    });
    delete redis.options.commandTimeout;
    proxy.comeBack();
    await redis.ping();
    assert.deepEqual(await bare.mget(direct, batched, witness), [null, null, "v"]);
  });
});
