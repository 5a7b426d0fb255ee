/** Times each adapter beside its bare client. Usage: bench.js PRIMARY REPLICA CACHE_URL STORE cost */

import { Client, wrapIoredis, wrapNodeRedis } from "binsweep";
import { Redis } from "ioredis";
import { createPool, type Pool, type RowDataPacket } from "mysql2/promise";
import { createClient } from "redis";

const TURNS = 5000;
const KEY = "product:7";

const [primaryPort, replicaPort, url = "", store] = process.argv.slice(2);
const poolAt = (port?: string) =>
  createPool({ host: "127.0.0.1", port: Number(port), user: "root", database: "shop" });
const sweep = new Client({ store });
const replica = poolAt(replicaPort);
const routed = sweep.route({ primary: poolAt(primaryPort), replica });
const options = { keys: ["product:*"] };
const cleaner = new Redis(url);

interface Shop {
  get(): Promise<string | null>;
  set(price: string): Promise<unknown>;
}

async function priceOf(shop: Shop, database: Pool): Promise<void> {
  if ((await shop.get()) !== null) return;
  const [[row]] = await database.query<RowDataPacket[]>("SELECT price FROM products WHERE id = 7");
  await shop.set(String(row?.price));
}

function median(times: number[]): number {
  return 1000 * Number(times.sort((a, b) => a - b)[times.length >> 1]);
}

async function compare(name: string, bare: Shop, wrapped: Shop): Promise<void> {
  for (const outcome of ["miss", "hit"]) {
    const sides = [
      { times: [] as number[], read: () => priceOf(bare, replica) },
      { times: [] as number[], read: () => sweep.scope(() => priceOf(wrapped, routed)) },
    ];
    for (let turn = 0; turn < TURNS; turn++) {
      for (const { times, read } of turn % 2 ? sides : sides.toReversed()) {
        if (outcome === "miss") await cleaner.del(KEY);
        const began = performance.now();
        await read();
        times.push(performance.now() - began);
      }
    }
    const [without = NaN, within = NaN] = sides.map(({ times }) => median(times));
    console.log(
      `${name}, a ${outcome}: ${without.toFixed(0)} µs bare, ${within.toFixed(0)} µs wrapped, ` +
        `${(within / without).toFixed(2)} times`,
    );
  }
}

const ioredisShop = (redis: Redis): Shop => ({
  get: () => redis.get(KEY),
  set: (price) => redis.setex(KEY, 3600, price),
});
await compare(
  "ioredis",
  ioredisShop(new Redis(url)),
  ioredisShop(wrapIoredis(sweep, new Redis(url), options)),
);

const connectNodeRedis = () => createClient({ url }).connect();
const nodeRedisShop = (redis: Awaited<ReturnType<typeof connectNodeRedis>>): Shop => ({
  get: () => redis.get(KEY),
  set: (price) => redis.setEx(KEY, 3600, price),
});
await compare(
  "node-redis",
  nodeRedisShop(await connectNodeRedis()),
  nodeRedisShop(wrapNodeRedis(sweep, await connectNodeRedis(), options)),
);
process.exit();
