package binsweep.tests;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertThrows;

import binsweep.spring.BinsweepAutoConfiguration;
import binsweep.spring.ClaimedCache;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.stream.Collectors;
import org.junit.jupiter.api.Test;
import org.springframework.cache.Cache;
import org.springframework.cache.CacheManager;
import org.springframework.cache.annotation.EnableCaching;
import org.springframework.cache.concurrent.ConcurrentMapCacheManager;
import org.springframework.cache.support.CompositeCacheManager;
import org.springframework.cache.support.SimpleCacheManager;
import org.springframework.context.annotation.AnnotationConfigApplicationContext;
import org.springframework.core.NestedExceptionUtils;
import org.springframework.core.env.MapPropertySource;
import org.springframework.data.redis.cache.RedisCache;
import org.springframework.data.redis.cache.RedisCacheConfiguration;
import org.springframework.data.redis.cache.RedisCacheManager;
import org.springframework.data.redis.cache.RedisCacheWriter;
import org.springframework.data.redis.connection.RedisConnectionFactory;

/** Which applications start, and what the others are told. */
class StartupTest extends Bed {
  private static final String LISTED = "binsweep.caches=user";

  private final RedisCacheConfiguration defaults = RedisCacheConfiguration.defaultCacheConfig();
  private final RedisCacheWriter writer =
      RedisCacheWriter.nonLockingRedisCacheWriter(
          Site.CONTEXT.getBean(RedisConnectionFactory.class));
  private CacheManager manager = new RedisCacheManager(writer, defaults);
  private Class<?> application = Caching.class;

  @EnableCaching
  static class Caching {}

  /** Returns the application's cache of users. */
  private Cache start(String... properties) {
    try (var context = new AnnotationConfigApplicationContext()) {
      var pairs = Arrays.stream(properties).map(property -> property.split("=", 2));
      var source =
          new MapPropertySource("test", pairs.collect(Collectors.toMap(it -> it[0], it -> it[1])));
      context.getEnvironment().getPropertySources().addFirst(source);
      context.register(application, BinsweepAutoConfiguration.class);
      context.registerBean(CacheManager.class, () -> manager);
      context.refresh();
      return context.getBean(CacheManager.class).getCache("user");
    }
  }

  private void assertRefused(String advice, String... properties) {
    var error = assertThrows(RuntimeException.class, () -> start(properties));
    assertMentions(advice, NestedExceptionUtils.getMostSpecificCause(error));
  }

  @Test
  void theAdapterIsOffUntilCachesAreListed() {
    assertEquals(RedisCache.class, start().getClass());
    assertEquals(RedisCache.class, start("binsweep.store=" + STORE, "binsweep.caches=").getClass());
    assertInstanceOf(ClaimedCache.class, start("binsweep.caches[0]=user"));
  }

  @Test
  void aRedisCacheIsFoundBehindAnotherManager() {
    manager = new CompositeCacheManager(manager);
    assertInstanceOf(ClaimedCache.class, start(LISTED));
  }

  @Test
  void aBadPropertyIsNamed() {
    assertRefused("binsweep.caches=users", "binsweep.store=" + STORE);
    assertRefused("binsweep.claim-tll", LISTED, "binsweep.claim-tll=5s");
    assertRefused("whole seconds", LISTED, "binsweep.claim-ttl=30");
  }

  @Test
  void aCacheThatCannotBeProtectedIsRefused() {
    manager = new ConcurrentMapCacheManager();
    assertRefused("no CacheManager bean has a Redis cache", LISTED);

    var idling = defaults.entryTtl(Duration.ofMinutes(1)).enableTimeToIdle();
    manager = new RedisCacheManager(writer, idling);
    assertRefused("time-to-idle", LISTED);

    var custom = new SimpleCacheManager();
    custom.setCaches(List.of(new RedisCache("user", writer, defaults) {}));
    manager = custom;
    assertRefused("subclass", LISTED);
  }

  @Test
  void anApplicationWithoutCachingProxiesIsRefused() {
    application = Object.class;
    assertRefused("@EnableCaching", LISTED);
  }
}
