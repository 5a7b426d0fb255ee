/** What a client can be told. */

/** All times are in seconds. */
export interface Settings {
  /** The daemon's store, as HOST:PORT. */
  store?: string | undefined;
  username?: string | undefined;
  password?: string | undefined;
  /** The limit on each call to the store. */
  timeout?: number | undefined;
  /** A load that takes over nine tenths of this is not cached. */
  claimTtl?: number | undefined;
  /** How long a reader waits for another's fill. It then loads, and does not fill. */
  maxWait?: number | undefined;
  /** The longest TTL of a value that is stored with no claim. */
  unclaimedTtl?: number | undefined;
  /** The cap on loads from the primary. Past it, a load reads a replica and is not cached. */
  maxPrimaryReads?: number | undefined;
  /** How long `written` marks a key. */
  markTtl?: number | undefined;
  /** Hears of trouble that raises no error, such as a store that is down. */
  onWarning?: ((message: string) => void) | undefined;
}

const LONGEST_CLAIM = 600;
const ADDRESS = /^(?:\[([^\]]+)\]|([^/]+)):(\d+)$/;

export type CheckedSettings = ReturnType<typeof checkSettings>;

export function checkSettings({
  store = "127.0.0.1:11311",
  username,
  password,
  timeout = 0.25,
  claimTtl = 30,
  maxWait = 1,
  unclaimedTtl = 5,
  maxPrimaryReads = 32,
  markTtl = 10,
  onWarning = (message) => process.emitWarning(message, "BinsweepWarning"),
  ...unknown
}: Settings) {
  const [stranger] = Object.keys(unknown);
  demand(stranger === undefined, `there is no setting ${stranger}: check its spelling`);
  const [, ipv6, name, port] = ADDRESS.exec(store) ?? [];
  const address = { host: ipv6 ?? name, port: Number(port) };
  demand(address.port <= 0xffff, "store must be HOST:PORT, such as binsweep:11311");
  demand(
    (username === undefined) === (password === undefined),
    "username and password go together: set both, or neither",
  );
  const counts = { claimTtl, unclaimedTtl, markTtl, maxPrimaryReads };
  for (const [name, value] of Object.entries(counts)) {
    demand(isCount(value), `${name} must be a whole number, and at least 1`);
  }
  demand(claimTtl <= LONGEST_CLAIM, `claimTtl must be at most ${LONGEST_CLAIM} seconds`);
  demand(Number.isFinite(timeout) && timeout > 0, "timeout must be a number of seconds above 0");
  demand(Number.isFinite(maxWait) && maxWait >= 0, "maxWait must be a number of seconds, or 0");
  demand(typeof onWarning === "function", "onWarning must be a function");

  const login = username === undefined ? undefined : `${username} ${password}`;
  return { store, address, login, timeout, maxWait, warn: onWarning, ...counts };
}

export function isCount(value: unknown): boolean {
  return Number.isSafeInteger(value) && Number(value) >= 1;
}

export function demand(holds: boolean, message: string): void {
  if (!holds) throw new TypeError(`binsweep: ${message}`);
}
