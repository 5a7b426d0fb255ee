/** Deletes values that may be old, and tries again while the cache is away. */

import { setTimeout as sleep } from "node:timers/promises";

import type { CheckedSettings } from "./settings.js";

/** Deletes one key from the cache, and waits for the reply. */
export type Remove = () => unknown;

const RETRY_MS = 1000;
const MAX_RETRIES = 600;
const MAX_RETRYING = 10_000;

export class Removals {
  readonly #warn: CheckedSettings["warn"];
  #retrying = 0;

  constructor({ warn }: CheckedSettings) {
    this.#warn = warn;
  }

  /** Waits for the first try alone, and never rejects. */
  async remove(remove: Remove): Promise<void> {
    try {
      await remove();
    } catch (error) {
      if (this.#retrying === 0) {
        this.#warn(`a value that may be old is not deleted yet: ${String(error)}`);
      }
      if (this.#retrying < MAX_RETRYING) void this.#retry(remove);
    }
  }

  /** binsweep's last delete comes when the claim ends, but a queued fill can land after that. */
  async #retry(remove: Remove): Promise<void> {
    this.#retrying++;
    for (let tries = 0; tries < MAX_RETRIES; tries++) {
      await sleep(RETRY_MS, undefined, { ref: false });
      try {
        await remove();
        break;
      } catch {
        // The first failure has been reported.
      }
    }
    this.#retrying--;
  }
}
