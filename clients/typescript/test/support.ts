/** What the tests share. They run beside a real daemon, which `tests/clients` starts. */

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { type AddressInfo, connect, createServer, type Server, type Socket } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, type TestContext } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { type Cache, Client, type Settings } from "binsweep";
import { Redis } from "ioredis";

export const env = (name: string) => process.env[name] ?? assert.fail(`${name} is not set`);

/** The TTL that the tests ask for, and the one that a value with no claim gets. */
export const FULL = 1000;
export const SHORT = 100;

/** A client that binsweep has not touched. */
export const bare = new Redis(env("CACHE"));
after(() => bare.disconnect());

export const cache: Cache<string, string | Buffer> = {
  get: (key) => bare.get(key),
  set: (key, value, ttl) => (ttl === null ? bare.set(key, value) : bare.setex(key, ttl, value)),
  delete: (key) => bare.del(key),
};

export const newKey = () => `k:${randomUUID()}`;

export function newClient(changes: Settings = {}) {
  const warnings: string[] = [];
  const login = { store: env("STORE"), username: "app", password: "pw" };
  const onWarning = (message: string) => warnings.push(message);
  const settings = { ...login, timeout: 30, unclaimedTtl: SHORT, onWarning, ...changes };
  return Object.assign(new Client(settings), { warnings });
}

const other = newClient({ maxWait: 0 });

/** Marks the key and voids its claim, as the daemon does for a write. It deletes nothing. */
export async function overtake(key: string | Buffer): Promise<void> {
  assert(await other.written<string | Buffer>({ delete() {} }, key));
}

/** Whether another reader would be allowed to fill the key. It stores nothing. */
export async function isFree(key: string): Promise<boolean> {
  let hasFilled = false;
  const empty = { get: () => null, set: () => (hasFilled = true), delete() {} };
  await other.getOrLoad(empty, key, () => "v", { ttl: FULL });
  return hasFilled;
}

export async function lifeOf(key: string | Buffer, redis = bare): Promise<string> {
  const ttl = await redis.ttl(key);
  return ttl === -2 ? "absent" : ttl === -1 ? "endless" : ttl > SHORT ? "full" : "short";
}

export async function until(what: string, holds: () => unknown): Promise<void> {
  const deadline = performance.now() + 60_000;
  while (!(await holds())) {
    assert(performance.now() < deadline, `gave up waiting until ${what}`);
    await sleep(10);
  }
}

export async function listen(server: Server): Promise<number> {
  await once(server.listen(0, "127.0.0.1"), "listening");
  return (server.address() as AddressInfo).port;
}

/** Leads to a server on loopback, and can hold its replies back or refuse connections. */
export async function proxyTo(t: TestContext, port: number) {
  const links = new Set<{ near: Socket; far: Socket }>();
  let isDown = false;
  const server = createServer((near) => {
    if (isDown) return near.destroy();
    const far = connect(port, "127.0.0.1");
    links.add({ near, far });
    near.on("error", () => far.destroy()).pipe(far);
    far.on("error", () => near.destroy()).pipe(near);
  });
  const proxy = {
    port: await listen(server),
    holdReplies: () => links.forEach(({ near, far }) => far.unpipe(near)),
    releaseReplies: () => links.forEach(({ near, far }) => far.pipe(near)),
    goDown() {
      isDown = true;
      for (const { near, far } of links) [near, far].forEach((socket) => socket.destroy());
      links.clear();
    },
    comeBack: () => (isDown = false),
  };
  t.after(() => {
    proxy.goDown();
    server.close();
  });
  return proxy;
}

/** Starts a Redis Cluster of one node, which lives until the tests end. */
export async function startCluster(): Promise<{ port: number; node: Redis }> {
  const finders = [createServer(), createServer()];
  const [port = 0, busPort] = await Promise.all(finders.map(listen));
  await Promise.all(finders.map((finder) => once(finder.close(), "close")));
  const folder = mkdtempSync(join(tmpdir(), "binsweep-"));
  const options = `--cluster-enabled yes --cluster-port ${busPort} --cluster-announce-ip 127.0.0.1`;
  const args = ["run", "redis", folder, String(port), ...options.split(" ")];
  const server = spawn(env("SERVER_SCRIPT"), args, { detached: true, stdio: "ignore" });
  const node = new Redis(port, "127.0.0.1", { maxRetriesPerRequest: 60 }).on("error", () => {});
  after(async () => {
    node.disconnect();
    process.kill(-Number(server.pid), "SIGKILL");
    await once(server, "exit");
    rmSync(folder, { recursive: true });
  });
  await node.cluster("ADDSLOTSRANGE", 0, 16383);
  await until("the cluster is up", async () => /state:ok/.test(await node.cluster("INFO")));
  return { port, node };
}
