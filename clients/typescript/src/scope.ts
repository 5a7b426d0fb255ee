/** A request's misses, which join each `get` to the `set` after it and steer the reads between. */

import type { Fills, Look } from "./fills.js";
import { type Key, spell } from "./keys.js";
import type { Miss } from "./miss.js";
import type { Remove } from "./removals.js";

/** Past this many keys in one scope, the expired ones make way. */
const MAX_EXPIRED = 10_000;

export interface MissedKey {
  miss: Miss;
  /** How many times the request has missed the key, less the times that it has set it since. */
  awaitedSets: number;
  remove: Remove;
}

/** The request's concurrent tasks share it, and nothing tells one task's `set` from another's. */
export class Scope {
  readonly #fills: Fills;
  /** By the key's spelling in the store, oldest first. */
  readonly #missed = new Map<string, MissedKey>();
  readonly #claiming = new Map<string, Promise<unknown>>();
  readonly #onPrimary = new Set<MissedKey>();
  readonly #readInBatch = new Set<string>();
  #hasEnded = false;

  constructor(fills: Fills) {
    this.#fills = fills;
  }

  get hasEnded(): boolean {
    return this.#hasEnded;
  }

  /** One task's fill does not end this while another that missed the same key is still loading. */
  get needsPrimary(): boolean {
    for (const missed of this.#onPrimary) {
      const { miss, awaitedSets } = missed;
      if (miss.source === "primary" && awaitedSets > 0 && !miss.hasExpired) return true;
      this.#onPrimary.delete(missed);
    }
    return false;
  }

  find(key: Key): MissedKey | undefined {
    return this.#missed.get(spell(key));
  }

  /** A read in a pipeline or a transaction takes no claim, and may be a miss. */
  noteReadInBatch(key: Key): void {
    this.#readInBatch.add(spell(key));
  }

  hasReadInBatch(key: Key): boolean {
    return this.#readInBatch.has(spell(key));
  }

  /** Claims a key that was missed, unless `look` finds that another reader has filled it. */
  async miss(key: Key, look: Look, remove: Remove): Promise<void> {
    const name = spell(key);
    // A request must not wait for its own claim as if it were another reader's.
    while (this.#claiming.has(name)) {
      await this.#claiming.get(name);
      if (this.#join(name) || (await look())) return;
    }
    if (this.#join(name)) return;
    const claimed = this.#fills.begin(key, look);
    await this.#track(name, claimed, remove);
  }

  /** It waits for no other reader, since two with half of the keys each would both wait. */
  async missMany(keys: readonly (readonly [Key, Remove])[]): Promise<void> {
    const claims = keys.map(async ([key, remove]) => {
      const name = spell(key);
      while (this.#claiming.has(name)) await this.#claiming.get(name);
      return this.#join(name) ? undefined : this.#track(name, this.#fills.claim(key), remove);
    });
    const misses = (await Promise.all(claims)).filter((miss) => miss !== undefined);
    this.#fills.admit(misses.filter((miss) => !miss.isOver));
  }

  /** Gives back the claims that were never filled. This never rejects. */
  async end(): Promise<void> {
    this.#hasEnded = true;
    const open = [...this.#missed.values()].filter(({ miss }) => !miss.isOver);
    this.#missed.clear();
    const ends = open.map(async ({ miss, remove }) => {
      // A command that no adapter knows may have filled the key, so this is a confirm too.
      if (!(await this.#fills.giveBack(miss))) void this.#fills.removals.remove(remove);
    });
    await Promise.all(ends);
  }

  /** A second miss keeps the first one's claim, since the load may have come between them. */
  #join(name: string): boolean {
    const missed = this.#missed.get(name);
    if (!missed?.miss.isLoading) return false;
    missed.awaitedSets++;
    if (missed.miss.source === "primary") this.#onPrimary.add(missed);
    return true;
  }

  #track(name: string, claimed: Promise<Miss | undefined>, remove: Remove) {
    const added = claimed
      .then((miss) => miss && this.#add(name, miss, remove))
      .finally(() => this.#claiming.delete(name));
    this.#claiming.set(name, Promise.allSettled([added]));
    return added;
  }

  #add(name: string, miss: Miss, remove: Remove): Miss {
    if (this.#hasEnded) {
      void this.#fills.giveBack(miss);
      return miss;
    }
    const earlier = this.#missed.get(name);
    if (earlier) {
      // The next `set` could bring a value that was loaded under the earlier claim.
      miss.isBarred = true;
      void this.#fills.giveBack(earlier.miss);
      this.#missed.delete(name);
      this.#onPrimary.delete(earlier);
    }
    const missed = { miss, awaitedSets: (earlier?.awaitedSets ?? 0) + 1, remove };
    this.#missed.set(name, missed);
    if (miss.source === "primary") this.#onPrimary.add(missed);
    this.#forgetExpired();
    return miss;
  }

  #forgetExpired(): void {
    for (const [name, oldest] of this.#missed) {
      if (this.#missed.size <= MAX_EXPIRED || !oldest.miss.hasExpired) break;
      this.#missed.delete(name);
      this.#onPrimary.delete(oldest);
    }
  }
}
