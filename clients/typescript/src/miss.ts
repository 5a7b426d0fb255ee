/** One reader's load of one key. */

/** Where a load must read its row. */
export type Source = "primary" | "replica";

/** The rest of a claim's time is left for the fill to land. */
const SHARE_FOR_LOAD = 0.9;

export class Miss {
  /** The claim's key in the store. */
  readonly claim: string;
  /** The claim's token, if the store granted one. It has 64 bits, and so stays text. */
  token: string | undefined;
  source: Source = "primary";
  /** What this reader loads must not be cached, for instance because another has the claim. */
  isBarred = false;
  /** The token of another reader's claim, if that is young enough to wait for. */
  rival: string | undefined;
  /** A Bloom filter says that there is no such row. */
  isAbsent = false;
  /** Its fill has been sent, or its claim has been given back. */
  isOver = false;
  readonly #loadEnds: number;

  constructor(claim: string, claimTtl: number) {
    this.claim = claim;
    this.#loadEnds = performance.now() + SHARE_FOR_LOAD * claimTtl * 1000;
  }

  get hasExpired(): boolean {
    return performance.now() >= this.#loadEnds;
  }

  get isLoading(): boolean {
    return !this.isOver && !this.hasExpired;
  }

  get mayFill(): boolean {
    return this.isLoading && !this.isBarred;
  }
}
