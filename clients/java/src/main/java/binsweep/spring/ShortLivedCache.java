package binsweep.spring;

import binsweep.Client;
import org.springframework.data.redis.cache.RedisCache;
import org.springframework.data.redis.cache.RedisCacheConfiguration;

/**
 * The twin of a Redis cache that gives each entry the short TTL of an unclaimed fill. As a
 * subclass, it can also show how Spring spells keys and values.
 */
final class ShortLivedCache extends RedisCache {
  ShortLivedCache(RedisCache original, Client client) {
    super(original.getName(), original.getNativeCache(), shorten(original, client));
  }

  private static RedisCacheConfiguration shorten(RedisCache original, Client client) {
    RedisCacheConfiguration settings = original.getCacheConfiguration();
    return settings.entryTtl(
        (key, value) -> client.unclaimedTtl(settings.getTtlFunction().getTimeToLive(key, value)));
  }

  byte[] wholeKey(Object key) {
    return serializeCacheKey(createCacheKey(key));
  }

  /** Throws for a null that the cache does not allow. */
  byte[] entry(Object value) {
    return serializeCacheValue(toStoreValue(value));
  }
}
