package binsweep.spring;

import binsweep.Client;
import binsweep.Miss;
import java.time.Duration;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.BooleanSupplier;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.springframework.cache.Cache;
import org.springframework.cache.transaction.TransactionAwareCacheDecorator;
import org.springframework.data.redis.cache.RedisCache;

/**
 * A Redis cache whose misses take a claim, and whose fills are confirmed. A put that follows no
 * miss passes through unchanged.
 *
 * <p>It has this superclass because Spring Boot's metrics look behind it for the Redis cache.
 */
public final class ClaimedCache extends TransactionAwareCacheDecorator {
  private static final System.Logger LOG = System.getLogger("binsweep");

  private final Client client;
  private final RedisCache redis;
  private final ShortLivedCache shortLived;

  /** The application's cache, which is {@link #redis} or a transaction-aware wrapper of it. */
  private final Cache original;

  /** {@link #shortLived}, made transaction-aware if the application's cache is. */
  private final Cache unclaimed;

  private final UnclaimedMisses unclaimedMisses = new UnclaimedMisses();
  private final AtomicBoolean hasWarnedOfSession = new AtomicBoolean();
  private final AtomicBoolean hasWarnedOfFutures = new AtomicBoolean();

  /** Whether the last load in a session could be cached. If not, waiting for one is in vain. */
  private volatile boolean doSessionsFill = true;

  ClaimedCache(Cache original, RedisCache redis, Client client) {
    super(redis);
    this.client = client;
    this.redis = redis;
    this.original = original;
    shortLived = new ShortLivedCache(redis, client);
    unclaimed =
        original.equals(redis) ? shortLived : new TransactionAwareCacheDecorator(shortLived);
  }

  /** Call it after a commit, to read that write at once. Returns false if no mark could be set. */
  public boolean written(Object key) {
    boolean isMarked = client.mark(shortLived.wholeKey(key));
    evictIfPresent(key);
    return isMarked;
  }

  @Override
  public ValueWrapper get(Object key) {
    try {
      ValueWrapper cached = redis.get(key);
      if (cached != null) {
        return cached;
      }
      // Outside a scope, nothing would end a miss that is never filled.
      if (Loads.isInScope()) {
        return beginLoad(key);
      }
    } catch (RuntimeException error) {
      // A CacheErrorHandler may take this for a miss.
      unclaimedMisses.add(shortLived.wholeKey(key));
      throw error;
    }
    unclaimedMisses.add(shortLived.wholeKey(key));
    return null;
  }

  @Override
  @SuppressWarnings("unchecked")
  public <T> T get(Object key, Callable<T> loader) {
    Loads.enterScope();
    try {
      ValueWrapper cached = get(key);
      if (cached != null) {
        return (T) cached.get();
      }
      T value;
      try {
        value = loader.call();
      } catch (Exception error) {
        throw new ValueRetrievalException(key, loader, error);
      }
      // On this path, RedisCache does not show the value to its TTL function.
      put(key, value, null);
      return value;
    } finally {
      Loads.leaveScope();
    }
  }

  @Override
  public void put(Object key, Object value) {
    put(key, value, value);
  }

  private void put(Object key, Object value, Object valueForTtl) {
    byte[] wholeKey = shortLived.wholeKey(key);
    Load load = Loads.take(this, wholeKey);
    if (load == null) {
      FillAtCommit.cancel(this);
      targetOfPut(wholeKey).put(key, value);
      return;
    }
    try {
      // The caller may change the value before a commit, so it is serialised now.
      byte[] entry = shortLived.entry(value);
      Duration ttl = redis.getCacheConfiguration().getTtlFunction().getTimeToLive(key, valueForTtl);
      if (mayCache(load)) {
        FillAtCommit.schedule(load, () -> fill(load.miss, key, wholeKey, entry, ttl));
      } else {
        load.miss.close();
      }
    } catch (Throwable error) {
      load.miss.close();
      throw error;
    }
  }

  @Override
  public ValueWrapper putIfAbsent(Object key, Object value) {
    return targetOfPut(shortLived.wholeKey(key)).putIfAbsent(key, value);
  }

  @Override
  public CompletableFuture<?> retrieve(Object key) {
    warnOfFutures();
    return redis
        .retrieve(key)
        .whenComplete(
            (cached, error) -> {
              if (cached == null) {
                unclaimedMisses.add(shortLived.wholeKey(key));
              }
            });
  }

  @Override
  public <T> CompletableFuture<T> retrieve(Object key, Supplier<CompletableFuture<T>> loader) {
    warnOfFutures();
    return unclaimed.retrieve(key, loader);
  }

  @Override
  public void evict(Object key) {
    FillAtCommit.cancel(this);
    original.evict(key);
  }

  @Override
  public boolean evictIfPresent(Object key) {
    FillAtCommit.cancel(this);
    return original.evictIfPresent(key);
  }

  @Override
  public void clear() {
    FillAtCommit.cancel(this);
    original.clear();
  }

  @Override
  public boolean invalidate() {
    FillAtCommit.cancel(this);
    return original.invalidate();
  }

  /** A put with no claim gets a short TTL only if it may follow a miss. */
  private Cache targetOfPut(byte[] wholeKey) {
    boolean mayBeFill = unclaimedMisses.notePut(wholeKey) || Loads.hasMissed(this, wholeKey);
    return mayBeFill ? unclaimed : original;
  }

  /** Returns what another reader has cached meanwhile, or else null with a load in the scope. */
  private ValueWrapper beginLoad(Object key) {
    byte[] wholeKey = shortLived.wholeKey(key);
    if (Loads.find(this, wholeKey) != null) {
      // A second miss keeps the first one's claim, since the load may have come between them.
      return null;
    }
    boolean isOwnLoad =
        Stream.concat(Loads.all(), FillAtCommit.all()).anyMatch(it -> it.isOf(this, wholeKey));
    boolean mayWait = !isOwnLoad && (doSessionsFill || !Load.isInSession());
    var cached = new AtomicReference<ValueWrapper>();
    BooleanSupplier look =
        () -> {
          cached.set(redis.get(key));
          return cached.get() != null;
        };
    client.begin(wholeKey, mayWait, look).ifPresent(it -> Loads.add(new Load(this, wholeKey, it)));
    return cached.get();
  }

  /** Since Spring Data Redis 4, put and evict do not wait for the reply. These two calls do. */
  private void fill(Miss miss, Object key, byte[] wholeKey, byte[] entry, Duration ttl) {
    miss.fill(
        ttl,
        allowed -> redis.getNativeCache().putIfAbsent(getName(), wholeKey, entry, allowed),
        () -> redis.evictIfPresent(key));
  }

  private boolean mayCache(Load load) {
    boolean isNew = load.isNewerThanClaim();
    if (load.hasOuterSession) {
      doSessionsFill = isNew;
    }
    if (!isNew) {
      warnOnce(
          hasWarnedOfSession,
          "a value is not cached, since its transaction or JPA session may have read it before the"
              + " miss. Wrap the DataSource in binsweep's RoutingDataSource, and call the method"
              + " before the first query, or give it Propagation.REQUIRES_NEW and turn off"
              + " spring.jpa.open-in-view.");
    }
    return isNew;
  }

  private void warnOfFutures() {
    warnOnce(
        hasWarnedOfFutures,
        "a method that returns a future or a publisher takes no claim, so its values are kept for"
            + " binsweep.unclaimed-ttl at most. Put @Cacheable on a blocking method.");
  }

  private void warnOnce(AtomicBoolean hasWarned, String warning) {
    if (!hasWarned.getAndSet(true)) {
      LOG.log(System.Logger.Level.WARNING, "in the cache " + getName() + ", " + warning);
    }
  }
}
