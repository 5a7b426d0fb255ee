/** A CommonJS program that does one miss, and then must end with its connection still open. */

import { Client } from "binsweep";

const sweep = new Client({
  store: process.env.STORE,
  username: "app",
  password: "pw",
  timeout: 600,
});
const empty = { get: () => null, set() {}, delete() {} };
void sweep.getOrLoad(empty, "commonjs", (source) => source, { ttl: 1 }).then(console.log);
