package binsweep;

import java.time.Duration;

/** Your cache client. Each method must wait for the cache's reply. */
public interface Cache<V> {
  /** Returns null for a miss. */
  V get(String key);

  /** Stores the value, with no expiry if the TTL is null. */
  void set(String key, V value, Duration ttl);

  void delete(String key);
}
