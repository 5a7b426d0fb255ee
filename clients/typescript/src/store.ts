/** Asks the daemon's store, and stops asking for a while when it does not answer. */

import { Connection, type Request, withData } from "./connection.js";
import type { CheckedSettings } from "./settings.js";

const FAILURES_BEFORE_REST = 3;
const REST_MS = 1000;

interface Link {
  connection: Connection;
  greeted: Promise<void>;
  /** Its end fails every call in flight, and counts as one failure. */
  hasFailed: boolean;
}

export class Store {
  readonly #settings: CheckedSettings;
  #link: Link | undefined;
  #failures = 0;
  #restsUntil = 0;

  constructor(settings: CheckedSettings) {
    this.#settings = settings;
  }

  /** One line for each request, in one round trip, or `undefined` if the store is away. */
  async ask(requests: readonly Request[]): Promise<string[] | undefined> {
    if (!this.#mayAsk()) return undefined;
    const link = this.#open();
    try {
      await link.greeted;
      // `mn` is answered with `MN`, which shows that each reply is in its place.
      const replies = await link.connection.exchange([...requests, "mn"]);
      if (replies.pop() !== "MN") throw new Error("its replies do not fit the requests");
      this.#failures = 0;
      return replies;
    } catch (error) {
      this.#noteFailure(link, error as Error);
      return undefined;
    }
  }

  close(): void {
    this.#link?.connection.close(new Error("the client was closed"));
  }

  #mayAsk(): boolean {
    if (this.#failures < FAILURES_BEFORE_REST) return true;
    if (performance.now() < this.#restsUntil) return false;
    // This call tries it, and the others do not wait with it.
    this.#restsUntil = performance.now() + this.#settings.timeout * 1000 + REST_MS;
    return true;
  }

  #open(): Link {
    if (!this.#link || this.#link.connection.isClosed) {
      const connection = new Connection(this.#settings);
      this.#link = { connection, greeted: this.#greet(connection), hasFailed: false };
    }
    return this.#link;
  }

  async #greet(connection: Connection): Promise<void> {
    const { login } = this.#settings;
    if (login !== undefined) {
      const request = withData(`set login 0 -1 ${Buffer.byteLength(login)}`, login);
      const [reply] = await connection.exchange([request]);
      if (reply !== "STORED") throw new Error("it refuses the login: check username and password");
    }
    const [reply] = await connection.exchange(["mg binsweep:protocol"]);
    if (reply?.startsWith("CLIENT_ERROR")) {
      throw new Error("it wants a login: set username and password");
    }
    if (reply !== "HD") {
      throw new Error("it has no claims: point at binsweep's store, or upgrade binsweep");
    }
  }

  #noteFailure(link: Link, error: NodeJS.ErrnoException): void {
    if (link.hasFailed) return;
    link.hasFailed = true;
    link.connection.close(error);
    this.#restsUntil = performance.now() + REST_MS;
    if (++this.#failures > 1) return;
    const { store, warn } = this.#settings;
    // When every address of a name refuses, Node's error has a code and no message.
    const cause = error.message || error.code;
    warn(`the store at ${store} is not used, so misses read the primary: ${cause}`);
  }
}
