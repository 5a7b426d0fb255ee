/** Fills a cache safely, with the help of the binsweep daemon. */

export { Client } from "./client.js";
export type { Cache, Load, LoadOptions } from "./client.js";
export type { Key } from "./keys.js";
export type { Source } from "./miss.js";
export type { Extras, WrapOptions } from "./redis/adapter.js";
export { wrapIoredis } from "./redis/ioredis.js";
export { wrapNodeRedis } from "./redis/node-redis.js";
export type { Settings } from "./settings.js";
