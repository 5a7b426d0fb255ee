/** Decides what becomes of each `set` of a listed key. */

import type { Client } from "../client.js";
import type { Key } from "../keys.js";
import type { Remove } from "../removals.js";
import { UnclaimedKeys } from "./unclaimed.js";

/** Is called as the write is sent. `landed` says whether the cache has answered it. */
export type Finish = (landed: Promise<boolean>) => Promise<unknown>;

export interface Plan {
  /** A number is the longest TTL that the value may have, in seconds. */
  ttl: number | "as given" | "not stored";
  finish: Finish;
}

export class Writes {
  readonly unclaimed: UnclaimedKeys;
  readonly #sweep: Client;
  #hasWarned = false;

  constructor(sweep: Client) {
    this.#sweep = sweep;
    this.unclaimed = new UnclaimedKeys(sweep.fills.settings.unclaimedTtl);
  }

  plan(key: Key, remove: Remove): Plan {
    const { fills, currentScope } = this.#sweep;
    if (!currentScope) {
      // It may be a fill all the same, from a callback that has lost its request's scope.
      this.#warnOnce();
      return { ttl: this.#shortTtl(key), finish: settle };
    }

    const missed = currentScope.find(key);
    if (!missed) {
      if (currentScope.hasReadInBatch(key)) return { ttl: this.#shortTtl(key), finish: settle };
      this.unclaimed.delete(key);
      return { ttl: "as given", finish: settle };
    }

    const { miss } = missed;
    if (missed.awaitedSets === 0) {
      // It may be a newer value, or an old one that has been refused once already.
      return notStored(() => fills.removals.remove(remove));
    }
    missed.awaitedSets--;
    if (!miss.mayFill) return notStored(() => fills.giveBack(miss));

    const finish: Finish = (landed) => fills.confirm(miss, landed, remove);
    if (miss.token === undefined) return { ttl: this.#shortTtl(key), finish };
    this.unclaimed.delete(key);
    return { ttl: "as given", finish };
  }

  #shortTtl(key: Key): number {
    this.unclaimed.add(key);
    return this.#sweep.fills.settings.unclaimedTtl;
  }

  #warnOnce(): void {
    if (this.#hasWarned) return;
    this.#hasWarned = true;
    const { warn, unclaimedTtl } = this.#sweep.fills.settings;
    warn(
      `a listed key was set outside a scope, so it lives for at most ${unclaimedTtl} seconds. ` +
        `For the full TTL, wrap the job in the client's scope, or use its middleware.`,
    );
  }
}

function settle(landed: Promise<boolean>): Promise<unknown> {
  return Promise.allSettled([landed]);
}

function notStored(instead: () => Promise<unknown>): Plan {
  return { ttl: "not stored", finish: (landed) => Promise.all([instead(), settle(landed)]) };
}
