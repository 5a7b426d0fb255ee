package binsweep;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.time.Duration;
import java.util.HashSet;
import java.util.List;
import java.util.Objects;
import java.util.Optional;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.BooleanSupplier;

/** Fills a cache safely, with the help of the binsweep daemon. Threads should share one. */
public final class Client implements AutoCloseable {
  static final System.Logger LOG = System.getLogger("binsweep");

  private static final long FIRST_PAUSE_MILLIS = 2;
  private static final long LONGEST_PAUSE_MILLIS = 50;

  /** A key that this many holders have left empty may have no row, so readers must not queue. */
  private static final int MAX_RIVALS = 2;

  final Settings settings;
  final Store store;
  final PrimaryReads primaryReads;

  /** Makes a client, which connects at its first miss. */
  public Client(Settings settings) {
    settings.checkLogin();
    this.settings = settings;
    store = new Store(settings);
    primaryReads = new PrimaryReads(settings.maxPrimaryReads);
  }

  /**
   * Returns the cached value, or else what the loader gives, which is null for no row.
   *
   * @param key the whole cache key, with its prefix
   * @param ttl the TTL of a fill, or null for none
   */
  public <V, E extends Exception> V getOrLoad(
      Cache<V> cache, String key, Duration ttl, Loader<V, E> loader) throws E {
    return getOrLoad(cache, key, ttl, new Options<>(), loader);
  }

  /** Does the same, with options. */
  public <V, E extends Exception> V getOrLoad(
      Cache<V> cache, String key, Duration ttl, Options<V> options, Loader<V, E> loader) throws E {
    var cached = new AtomicReference<V>();
    BooleanSupplier look =
        () -> {
          cached.set(cache.get(key));
          return cached.get() != null;
        };
    Optional<Miss> begun =
        look.getAsBoolean() ? Optional.empty() : begin(key.getBytes(UTF_8), options, true, look);
    if (begun.isEmpty()) {
      return Objects.deepEquals(cached.get(), options.notFound) ? null : cached.get();
    }
    try (Miss miss = begun.get()) {
      if (miss.isAbsent()) {
        return null;
      }
      V value = loader.load(miss.source());
      V entry = value == null ? options.notFound : value;
      if (entry != null) {
        miss.fill(
            options.spread(value == null ? options.notFoundTtl : ttl),
            allowed -> cache.set(key, entry, allowed),
            () -> cache.delete(key));
      }
      return value;
    }
  }

  /** Call it after a commit, to read that write at once. Returns false if no mark could be set. */
  public boolean written(Cache<?> cache, String key) {
    boolean isMarked = mark(key.getBytes(UTF_8));
    cache.delete(key);
    return isMarked;
  }

  /**
   * For adapters: follows a miss of the key. The caller must fill or close the result.
   *
   * @param mayWait whether to wait for another reader that is loading the key
   * @param look looks in the cache again, and says whether the key is there
   * @return nothing if {@code look} has found the key
   */
  public Optional<Miss> begin(byte[] key, boolean mayWait, BooleanSupplier look) {
    return begin(key, new Options<>(), mayWait, look);
  }

  private Optional<Miss> begin(
      byte[] key, Options<?> options, boolean mayWait, BooleanSupplier look) {
    long givesUp = System.nanoTime() + settings.maxWait.toNanos();
    var rivals = new HashSet<String>();
    for (long pause = FIRST_PAUSE_MILLIS; ; pause = Math.min(2 * pause, LONGEST_PAUSE_MILLIS)) {
      var miss = new Miss(this, key, options);
      boolean hasWaited = false;
      if (mayWait && miss.rival() != null) {
        rivals.add(miss.rival());
        hasWaited = rivals.size() <= MAX_RIVALS && System.nanoTime() - givesUp < 0 && sleep(pause);
      }
      try {
        // The last holder may have filled the key just before this claim.
        if ((hasWaited || miss.hasClaim()) && look.getAsBoolean()) {
          miss.close();
          return Optional.empty();
        }
      } catch (Throwable error) {
        miss.close();
        throw error;
      }
      if (!hasWaited) {
        if (miss.source() == Source.PRIMARY && !primaryReads.admit(miss)) {
          miss.divertToReplica();
        }
        return Optional.of(miss);
      }
    }
  }

  /**
   * For adapters: sends the key's next loads to the primary, and voids the claim of one that is
   * under way. Returns false if no mark could be set.
   */
  public boolean mark(byte[] key) {
    String name = Wire.name(key);
    String mark = "ms mark:" + name + " 1 T" + settings.markTtl.toSeconds() + "\r\n1";
    List<String> replies = store.ask(List.of(mark, "md binsweep:claim:" + name));
    return !replies.isEmpty() && replies.get(0).equals("HD");
  }

  /** For adapters: shortens the TTL of a fill that has no claim. Null or 0 stands for no expiry. */
  public Duration unclaimedTtl(Duration ttl) {
    boolean expires = ttl != null && ttl.compareTo(Duration.ZERO) > 0;
    return expires && ttl.compareTo(settings.unclaimedTtl) < 0 ? ttl : settings.unclaimedTtl;
  }

  @Override
  public void close() {
    store.close();
  }

  /** Returns false if the thread is interrupted, which it stays. */
  private static boolean sleep(long millis) {
    try {
      Thread.sleep(millis);
      return true;
    } catch (InterruptedException error) {
      Thread.currentThread().interrupt();
      return false;
    }
  }
}
