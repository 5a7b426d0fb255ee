/** Redis's four ways to state an expiry. */

const UNITS = ["EX", "PX", "EXAT", "PXAT"] as const;

export type Unit = (typeof UNITS)[number];

export function unitOf(word: unknown): Unit | undefined {
  return UNITS.find((unit) => unit === String(word).toUpperCase());
}

/** The expiry, brought forward to at most so many seconds from now. node-redis takes dates too. */
export function shorten(expiry: unknown, unit: Unit, seconds: number): unknown {
  const end = Date.now() + seconds * 1000;
  if (expiry instanceof Date) return new Date(Math.min(expiry.getTime(), end));
  const limits = { EX: seconds, PX: seconds * 1000, EXAT: Math.floor(end / 1000), PXAT: end };
  return Math.min(Number(expiry), limits[unit]);
}
