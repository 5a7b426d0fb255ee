package binsweep.tests;

import binsweep.spring.RoutingDataSource;
import com.zaxxer.hikari.HikariDataSource;
import java.time.Duration;
import java.util.Optional;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;
import javax.sql.DataSource;
import org.springframework.beans.factory.annotation.Qualifier;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.cache.annotation.CacheConfig;
import org.springframework.cache.annotation.CacheEvict;
import org.springframework.cache.annotation.CachePut;
import org.springframework.cache.annotation.Cacheable;
import org.springframework.cache.annotation.EnableCaching;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Import;
import org.springframework.context.annotation.Primary;
import org.springframework.data.redis.cache.RedisCacheConfiguration;
import org.springframework.data.redis.cache.RedisCacheManager;
import org.springframework.data.redis.cache.RedisCacheWriter;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.jdbc.datasource.LazyConnectionDataSourceProxy;
import org.springframework.transaction.annotation.Propagation;
import org.springframework.transaction.annotation.Transactional;

/** The Spring Boot application of the tests. Its read-only transactions go to the replica. */
@EnableAutoConfiguration
@EnableCaching
@Import(Site.Users.class)
class Site {
  static final ConfigurableApplicationContext CONTEXT =
      new SpringApplicationBuilder(Site.class)
          .properties(
              "spring.main.banner-mode=off",
              "logging.level.root=warn",
              "spring.data.redis.url=${CACHE}",
              "binsweep.caches=user,other",
              "binsweep.store=${STORE}",
              "binsweep.username=app",
              "binsweep.password=pw",
              "binsweep.timeout=10s",
              "binsweep.unclaimed-ttl=100s",
              "binsweep.claim-ttl=" + Bed.FOREVER,
              "binsweep.mark-ttl=" + Bed.FOREVER,
              "binsweep.max-wait=" + Bed.FOREVER)
          .run();

  /** Each test brings the body of the method that it calls. */
  @CacheConfig(cacheNames = "user")
  static class Users {
    @Cacheable(key = "#key")
    public String read(String key, Callable<String> body) throws Exception {
      return body.call();
    }

    @Cacheable(key = "#key", sync = true)
    public String readInSync(String key, Callable<String> body) throws Exception {
      return body.call();
    }

    @Cacheable(key = "#key", unless = "#result == 'unwanted'")
    public String readUnless(String key, Callable<String> body) throws Exception {
      return body.call();
    }

    @Cacheable(key = "#key")
    @Transactional(readOnly = true, propagation = Propagation.REQUIRES_NEW)
    public String readInNewTransaction(String key, Callable<String> body) throws Exception {
      return body.call();
    }

    @Cacheable(
        cacheNames = {"user", "other"},
        key = "#key")
    public String readEither(String key, Callable<String> body) throws Exception {
      return body.call();
    }

    @Cacheable(cacheNames = "session", key = "#key")
    public String readUnlisted(String key, Callable<String> body) throws Exception {
      return body.call();
    }

    @Cacheable(key = "#key", cacheManager = "transactionAware")
    public String readAware(String key, Callable<String> body) throws Exception {
      return body.call();
    }

    @Cacheable(key = "#key")
    public <T> Optional<T> find(String key, Supplier<Optional<T>> body) {
      return body.get();
    }

    @Cacheable(key = "#key", sync = true)
    public CompletableFuture<String> readLater(String key) {
      return CompletableFuture.completedFuture("v");
    }

    @Cacheable(key = "#key")
    public CompletableFuture<String> readWhenDone(String key, CompletableFuture<String> value) {
      return value;
    }

    @CachePut(key = "#key")
    public String save(String key, String value) {
      return value;
    }

    @CachePut(key = "#key", cacheManager = "transactionAware")
    public String saveAware(String key, String value) {
      return value;
    }

    @CacheEvict(key = "#key")
    public void remove(String key) {}

    @CacheEvict(key = "#key", cacheManager = "transactionAware")
    public void removeAware(String key) {}
  }

  @Bean
  HikariDataSource primary() {
    return pool("PRIMARY");
  }

  @Bean
  HikariDataSource replica() {
    return pool("REPLICA");
  }

  @Bean
  @Primary
  DataSource dataSource(
      @Qualifier("primary") DataSource primary, @Qualifier("replica") DataSource replica) {
    var usual = new LazyConnectionDataSourceProxy(primary);
    usual.setReadOnlyDataSource(replica);
    return new RoutingDataSource(usual, primary);
  }

  @Bean
  @Primary
  RedisCacheManager cacheManager(RedisConnectionFactory redis) {
    return manager(redis);
  }

  @Bean
  RedisCacheManager transactionAware(RedisConnectionFactory redis) {
    RedisCacheManager manager = manager(redis);
    manager.setTransactionAware(true);
    return manager;
  }

  static RedisCacheManager manager(RedisConnectionFactory redis) {
    return new RedisCacheManager(
        RedisCacheWriter.nonLockingRedisCacheWriter(redis),
        RedisCacheConfiguration.defaultCacheConfig()
            .computePrefixWith(name -> name + ":")
            .entryTtl(Duration.ofSeconds(1000)));
  }

  private static HikariDataSource pool(String server) {
    var pool = new HikariDataSource();
    pool.setJdbcUrl("jdbc:mysql://127.0.0.1:" + System.getenv(server) + "/shop");
    pool.setUsername("root");
    pool.setMinimumIdle(0);
    return pool;
  }
}
