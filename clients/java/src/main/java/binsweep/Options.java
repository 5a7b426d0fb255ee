package binsweep;

import java.time.Duration;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.ThreadLocalRandom;

/** The extras of one call of {@link Client#getOrLoad}. None is on by default. */
public final class Options<V> {
  private double jitter;
  V notFound;
  Duration notFoundTtl;
  String filter;
  String filterValue;
  List<String> dependsOn = List.of();

  /** Cuts up to this share from the TTL, at random and in whole seconds. */
  public Options<V> jitter(double share) {
    if (!(share >= 0 && share <= 1)) {
      throw new IllegalArgumentException("jitter must be from 0 to 1, such as 0.1");
    }
    jitter = share;
    return this;
  }

  /** Caches this value when there is no row, and reads it as null. */
  public Options<V> notFound(V marker, Duration ttl) {
    notFound = Objects.requireNonNull(marker);
    notFoundTtl = ttl;
    return this;
  }

  /** Asks this Bloom filter for the value before the database. */
  public Options<V> bloom(String name, String value) {
    filter = Objects.requireNonNull(name);
    filterValue = Objects.requireNonNull(value);
    return this;
  }

  /** Reads the primary if one of these keys is marked too. */
  public Options<V> dependsOn(String... keys) {
    dependsOn = List.of(keys);
    return this;
  }

  Duration spread(Duration ttl) {
    double share = jitter * ThreadLocalRandom.current().nextDouble();
    return ttl == null ? null : ttl.minusSeconds((long) (ttl.toSeconds() * share));
  }
}
