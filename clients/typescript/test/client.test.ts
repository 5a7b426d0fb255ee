/** What the conformance suite leaves out of `getOrLoad`. */

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { inspect, promisify } from "node:util";

import { Client, type LoadOptions, type Settings } from "binsweep";

import { bare, cache, env, FULL, isFree, lifeOf, newClient, newKey, overtake } from "./support.js";
import { proxyTo, until } from "./support.js";

const sweep = newClient();
const ttl = FULL;
const storePort = Number(env("STORE").split(":")[1]);

/** Caches the name of the source that it is told to read. */
function read(key: string | Buffer, options: Partial<LoadOptions<string>> = {}, client = sweep) {
  return client.getOrLoad(cache, key, (source) => source, { ttl, ...options });
}

test("not found is cached only on request", async () => {
  const key = newKey();
  assert.equal(await sweep.getOrLoad(cache, key, () => undefined, { ttl }), null);
  assert.equal(await lifeOf(key), "absent");
  const notFound = { value: "-", ttl: 60 };
  assert.equal(await sweep.getOrLoad(cache, key, () => null, { ttl, notFound }), null);
  assert.equal(await read(key, { notFound }), null);
  assert.equal(await lifeOf(key), "short");
});

test("an empty value is a value, and a TTL of null is none", async () => {
  const key = newKey();
  await sweep.getOrLoad(cache, key, () => "", { ttl: null });
  assert.deepEqual([await read(key), await lifeOf(key)], ["", "endless"]);
});

test("jitter only shortens a TTL", async () => {
  const ttls: (number | null)[] = [];
  const noting = { ...cache, set: (_: unknown, __: unknown, ttl: number | null) => ttls.push(ttl) };
  const keys = Array.from({ length: 60 }, newKey);
  await Promise.all(keys.map((key) => sweep.getOrLoad(noting, key, String, { ttl, jitter: 0.5 })));
  assert(ttls.every((each) => Number.isInteger(each) && Number(each) > 500 && Number(each) <= ttl));
  assert(new Set(ttls).size > 10);
});

test("a writer reads the primary, and so does a key that depends on its key", async () => {
  const key = newKey();
  assert.equal(await read(key), "replica");
  assert(await sweep.written(cache, key));
  assert.equal(await read(key), "primary");
  assert.equal(await read(newKey(), { dependsOn: ["other", key] }), "primary");
  assert.equal(await read(newKey(), { dependsOn: ["other"] }), "replica");
});

test("a write voids the load that it overtakes, whatever bytes the key has", async () => {
  let seed = 1;
  const draw = (below: number) => (seed = (seed * 48271) % 0x7fffffff) % below;
  const bytes = [0, 10, 13, 32, 33, 65, 126, 127, 195, 255];
  for (let turn = 0; turn < 60; turn++) {
    const tail = Array.from({ length: draw(4) }, () => Number(bytes[draw(bytes.length)]));
    const key = Buffer.concat([
      Buffer.from(newKey().padEnd(198 + draw(3), "x")),
      Buffer.from(tail),
    ]);
    await sweep.getOrLoad(cache, key, () => overtake(key).then(() => "old"), { ttl });
    assert.deepEqual([await read(key), await lifeOf(key)], ["primary", "full"]);
  }
  assert.deepEqual(sweep.warnings, []);
});

test("a filter spares the database unless the key is marked", async () => {
  const [key, bloom] = [newKey(), { filter: "users", value: "99" }];
  assert.equal(await read(key, { bloom, notFound: { value: "-", ttl } }), null);
  assert.equal(await lifeOf(key), "absent");
  assert.equal(await read(newKey(), { bloom: { ...bloom, value: "1" } }), "replica");
  await overtake(key);
  assert.equal(await read(key, { bloom }), "primary");
});

test("a wrong login or another server is named, and is not trusted", async () => {
  const nameless = { username: undefined, password: undefined };
  for (const [phrase, changes] of Object.entries({
    "refuses the login": { password: "wrong" },
    "wants a login": nameless,
    "has no claims": { store: env("MEMCACHED"), ...nameless },
  })) {
    const [client, key] = [newClient(changes), newKey()];
    assert.equal(await read(key, { ttl: null }, client), "primary");
    assert.match(client.warnings.join(), new RegExp(phrase));
    assert.equal(await lifeOf(key), "short");
  }
});

test("past the cap a replica is read, and nothing is cached", async () => {
  const [client, first, second] = [newClient({ maxPrimaryReads: 1 }), newKey(), newKey()];
  await Promise.all([first, second].map(overtake));
  assert.equal(
    await client.getOrLoad(cache, first, () => read(second, {}, client), { ttl }),
    "replica",
  );
  assert.deepEqual([await lifeOf(first), await lifeOf(second)], ["full", "absent"]);
  assert.equal(await read(second, {}, client), "primary");
});

test("a load that outlasts its claim is not cached", async () => {
  const unfillable = { ...cache, set: () => assert.fail("it has filled") };
  const client = newClient({ claimTtl: 1 });
  assert.equal(await client.getOrLoad(unfillable, newKey(), () => sleep(950, "v"), { ttl }), "v");
});

test("a failure of the cache gives the claim back", async () => {
  const fail = () => assert.fail("the cache is away");
  let looks = 0;
  for (const broken of [{ set: fail }, { get: () => (looks++ ? fail() : null) }]) {
    const key = newKey();
    await assert.rejects(sweep.getOrLoad({ ...cache, ...broken }, key, String, { ttl }), /is away/);
    assert(await isFree(key));
  }
});

test("the delete of a void fill is tried again", async () => {
  const [client, key] = [newClient(), newKey()];
  let tries = 0;
  const flaky = { ...cache, delete: () => (tries++ ? bare.del(key) : assert.fail("away")) };
  await client.getOrLoad(flaky, key, () => overtake(key).then(() => "old"), { ttl });
  assert.match(client.warnings.join(), /not deleted yet/);
  await until("the key has gone", async () => (await lifeOf(key)) === "absent");
});

test("a reader that gives up waiting loads, and does not fill", async () => {
  const [hasty, key] = [newClient({ maxWait: 0.01 }), newKey()];
  const load = async () => `${await read(key, {}, hasty)}, ${await lifeOf(key)}`;
  assert.equal(await sweep.getOrLoad(cache, key, load, { ttl }), "replica, absent");
});

test("readers do not queue for a key that no holder fills", async () => {
  const [others, key] = [newClient(), newKey()];
  let holders = 0;
  // Each look finds that the claim has passed to a new reader, whose load never ends.
  const get = async (): Promise<string | null> => {
    await overtake(key);
    await new Promise((hasClaim) => {
      void others.getOrLoad(cache, key, () => new Promise<string>(() => hasClaim(true)), { ttl });
    });
    holders++;
    return null;
  };
  await newClient({ maxWait: 20 }).getOrLoad({ ...cache, get }, key, String, { ttl });
  assert.deepEqual([holders, await lifeOf(key)], [3, "absent"]);
});

test("each of many readers on one connection gets its own reply", async () => {
  const client = newClient({ maxPrimaryReads: 1000 });
  const keys = Array.from({ length: 300 }, newKey);
  await Promise.all(keys.filter((_, at) => at % 7 === 0).map(overtake));
  assert.deepEqual(
    await Promise.all(keys.map((key) => read(key, {}, client))),
    keys.map((_, at) => (at % 7 === 0 ? "primary" : "replica")),
  );
});

test("a late reply is not taken for the next request's", async (t) => {
  const proxy = await proxyTo(t, storePort);
  const client = newClient({ store: `127.0.0.1:${proxy.port}`, timeout: 0.3 });
  const marked = newKey();
  await overtake(marked);
  await until("it has connected", async () => (await read(newKey(), {}, client)) === "replica");
  proxy.holdReplies();
  assert.equal(await read(newKey(), {}, client), "primary");
  const next = read(marked, {}, client);
  proxy.releaseReplies();
  assert.equal(await next, "primary");
  assert.match(client.warnings.join(), /does not answer in time/);
});

test("CommonJS can use it, and an idle connection lets the process end", async () => {
  const program = fileURLToPath(new URL("commonjs.cjs", import.meta.url));
  const { stdout } = await promisify(execFile)(process.execPath, [program], { timeout: 60_000 });
  assert.equal(stdout, "replica\n");
});

test("a bad setting or option is named, and a password is not shown", async () => {
  const settings = {
    store: "redis://a:1",
    claimTtl: 601,
    username: "a",
    timeout: "1",
    claim_ttl: 1,
  };
  for (const [name, value] of Object.entries(settings)) {
    assert.throws(() => new Client({ [name]: value } as Settings), new RegExp(name));
  }
  for (const [name, value] of Object.entries({ ttl: 0, jitter: 2, notFound: { value: "-" } })) {
    await assert.rejects(read(newKey(), { [name]: value }), new RegExp(name));
  }
  const client = new Client({ username: "app", password: "secret" });
  assert.doesNotMatch(inspect(client, { depth: null }), /secret/);
});
