package binsweep.spring;

import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.LinkedHashMap;
import java.util.Map;

/**
 * The keys of one cache that have been missed with no claim, as by a method that returns a future.
 * Their fills may come from any thread, so they cannot be told from other puts of those keys.
 */
final class UnclaimedMisses {
  /** For so long after a miss, every put may be its fill. After that, only a first one may be. */
  private static final Duration DOUBT = Duration.ofMinutes(1);

  /** Past this many keys, the old ones make way. */
  private static final int MAX_OLD = 10_000;

  private record Missed(long nanoTime, boolean wasPut) {
    boolean isOld() {
      return System.nanoTime() - nanoTime > DOUBT.toNanos();
    }
  }

  /** Oldest first. */
  private final Map<ByteBuffer, Missed> keys = new LinkedHashMap<>();

  synchronized void add(byte[] wholeKey) {
    ByteBuffer key = ByteBuffer.wrap(wholeKey);
    keys.remove(key);
    keys.put(key, new Missed(System.nanoTime(), false));
    var oldest = keys.values().iterator();
    while (keys.size() > MAX_OLD && oldest.next().isOld()) {
      oldest.remove();
    }
  }

  /** Notes a put, and returns whether it may be the fill of such a miss. */
  synchronized boolean notePut(byte[] wholeKey) {
    ByteBuffer key = ByteBuffer.wrap(wholeKey);
    Missed missed = keys.get(key);
    if (missed == null) {
      return false;
    }
    keys.put(key, new Missed(missed.nanoTime(), true));
    return !missed.wasPut() || !missed.isOld();
  }
}
