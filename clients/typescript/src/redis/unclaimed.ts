/** The keys that this client has lately stored with no claim, and so with a short TTL. */

import { type Key, spell } from "../keys.js";

export class UnclaimedKeys {
  readonly #ttlMs: number;
  /** When each key expires, soonest first. */
  readonly #ends = new Map<string, number>();

  constructor(ttl: number) {
    this.#ttlMs = ttl * 1000;
  }

  add(key: Key): void {
    this.#forgetOld();
    this.delete(key);
    this.#ends.set(spell(key), performance.now() + this.#ttlMs);
  }

  delete(key: Key): void {
    this.#ends.delete(spell(key));
  }

  /** The whole seconds that the key may still live, or `undefined` if it is not one of these. */
  secondsLeft(key: Key): number | undefined {
    this.#forgetOld();
    const end = this.#ends.get(spell(key));
    return end && Math.max(0, Math.round((end - performance.now()) / 1000));
  }

  /** A key is kept for a second TTL, since its first began only when the value landed. */
  #forgetOld(): void {
    for (const [name, end] of this.#ends) {
      if (performance.now() < end + this.#ttlMs) break;
      this.#ends.delete(name);
    }
  }
}
