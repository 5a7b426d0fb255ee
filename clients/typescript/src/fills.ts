/** The life of a miss: claim and ask, load, fill, and confirm. `docs/claims.md` has the reasons. */

import { setTimeout as sleep } from "node:timers/promises";

import { withData } from "./connection.js";
import { type Key, spell } from "./keys.js";
import { Miss } from "./miss.js";
import { type Remove, Removals } from "./removals.js";
import type { CheckedSettings } from "./settings.js";
import { Store } from "./store.js";

const FIRST_PAUSE_MS = 2;
const LONGEST_PAUSE_MS = 50;
/** A key that this many holders have left empty may have no row, so readers must not queue up. */
const MAX_RIVALS = 2;

/** Looks in the cache again, and says whether the key is there now. */
export type Look = () => Promise<boolean>;

export interface ClaimOptions {
  /** Asks this Bloom filter about this value before the database. */
  bloom?: { filter: string; value: Key };
  /** Reads the primary if one of these keys is marked too. */
  dependsOn?: readonly Key[];
}

export class Fills {
  readonly settings: CheckedSettings;
  readonly removals: Removals;
  readonly #store: Store;
  readonly #onPrimary = new Set<Miss>();

  constructor(settings: CheckedSettings) {
    this.settings = settings;
    this.removals = new Removals(settings);
    this.#store = new Store(settings);
  }

  /** Follows a miss. It is `undefined` if `look` finds that another reader has filled the key. */
  async begin(key: Key, look: Look, options?: ClaimOptions): Promise<Miss | undefined> {
    const givesUp = performance.now() + this.settings.maxWait * 1000;
    const rivals = new Set<string>();
    for (let pause = FIRST_PAUSE_MS; ; pause = Math.min(2 * pause, LONGEST_PAUSE_MS)) {
      const miss = await this.claim(key, options);
      let waits = false;
      if (miss.rival !== undefined && !miss.isAbsent) {
        waits = rivals.add(miss.rival).size <= MAX_RIVALS && performance.now() < givesUp;
      }
      if (waits) await sleep(pause);
      let isFilled;
      try {
        // The last holder may have filled it just before this claim.
        isFilled = (waits || miss.token !== undefined) && (await look());
      } catch (error) {
        await this.giveBack(miss);
        throw error;
      }
      if (isFilled) {
        await this.giveBack(miss);
        return undefined;
      }
      if (!waits) {
        this.admit([miss]);
        return miss;
      }
    }
  }

  /** Tries once for the claim, and asks where to load. */
  async claim(key: Key, { bloom, dependsOn = [] }: ClaimOptions = {}): Promise<Miss> {
    const { claimTtl, maxWait } = this.settings;
    const name = spell(key);
    const miss = new Miss(`binsweep:claim:${name}`, claimTtl);
    // A purge cannot tell a key from its digest, so the key goes along as the claim's value.
    const value = name === key.toString() ? "1" : key;
    const replies = await this.#store.ask([
      withData(`ms ${miss.claim} ${Buffer.byteLength(value)} ME T${claimTtl} c`, value),
      `mg ${miss.claim} t c`,
      bloom ? `mg absent:${spell(bloom.filter)}:${spell(bloom.value)}` : "mn",
      ...[name, ...dependsOn.map(spell)].map((each) => `mg mark:${each}`),
    ]);
    if (!replies) return miss;

    const [claimed = "", held = "", absent, ...marks] = replies;
    if (marks.every((mark) => mark === "EN")) {
      miss.source = "replica";
      miss.isAbsent = absent === "HD";
    }
    miss.token = /^HD c(\d+)$/.exec(claimed)?.[1];
    if (claimed.startsWith("NS")) {
      // A holder that has died must not make every reader wait until its claim ends.
      const [, left, rival = ""] = /^HD t(\d+) c(\d+)$/.exec(held) ?? [];
      if (left === undefined || claimTtl - Number(left) < maxWait) miss.rival = rival;
      miss.isBarred = true;
    }
    return miss;
  }

  /**
   * Counts misses that are loaded together as one read of the primary. Past the cap they read a
   * replica, and what they find is not cached.
   */
  admit(misses: readonly Miss[]): void {
    const marked = misses.filter((miss) => miss.source === "primary");
    if (!marked[0]) return;
    for (const other of this.#onPrimary) {
      if (other.hasExpired) this.#onPrimary.delete(other);
    }
    if (this.#onPrimary.size < this.settings.maxPrimaryReads) {
      this.#onPrimary.add(marked[0]);
      return;
    }
    for (const miss of marked) {
      miss.source = "replica";
      miss.isBarred = true;
    }
  }

  /**
   * Ends a miss whose fill has been sent, and deletes the key unless its claim has held.
   * `landed` says whether the cache has answered the fill. This never rejects.
   */
  async confirm(miss: Miss, landed: Promise<boolean>, remove: Remove): Promise<void> {
    const wasOpen = this.#end(miss);
    if (await landed.catch(() => false)) {
      if (!wasOpen || !(await this.#release(miss))) await this.removals.remove(remove);
      return;
    }
    // The value may yet land: ioredis, for one, sends a command that has timed out once it has
    // reconnected. So a delete follows it through the same queue, and the caller does not wait.
    void this.removals.remove(remove);
    // With no token, the store remembers the claim as a void one, and sends a last delete.
    if (wasOpen && miss.token !== undefined) await this.#store.ask([`md ${miss.claim}`]);
  }

  /** Ends a miss with no fill. It is false if that released a claim which may have been void. */
  async giveBack(miss: Miss): Promise<boolean> {
    return !this.#end(miss) || this.#release(miss);
  }

  /** Sends the next loads to the primary, and voids the claim of one that is under way. */
  async mark(key: Key): Promise<boolean> {
    const name = spell(key);
    const mark = withData(`ms mark:${name} 1 T${this.settings.markTtl}`, "1");
    const replies = await this.#store.ask([mark, `md binsweep:claim:${name}`]);
    return replies?.[0] === "HD";
  }

  close(): void {
    this.#store.close();
  }

  #end(miss: Miss): boolean {
    const wasOpen = !miss.isOver;
    miss.isOver = true;
    this.#onPrimary.delete(miss);
    return wasOpen;
  }

  async #release({ claim, token }: Miss): Promise<boolean> {
    return token === undefined || (await this.#store.ask([`md ${claim} C${token}`]))?.[0] === "HD";
  }
}
