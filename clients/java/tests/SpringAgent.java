package binsweep.tests;

import binsweep.spring.BinsweepAutoConfiguration;
import binsweep.spring.RoutingDataSource;
import com.google.gson.JsonObject;
import java.lang.reflect.InvocationHandler;
import java.lang.reflect.Proxy;
import java.sql.Connection;
import java.sql.SQLException;
import java.util.function.UnaryOperator;
import javax.sql.DataSource;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.cache.CacheManager;
import org.springframework.cache.annotation.Cacheable;
import org.springframework.cache.annotation.EnableCaching;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Import;
import org.springframework.data.redis.cache.RedisCacheConfiguration;
import org.springframework.data.redis.cache.RedisCacheManager;
import org.springframework.data.redis.cache.RedisCacheWriter;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import org.springframework.jdbc.datasource.SingleConnectionDataSource;

/** The agent's Spring application. It has only the beans that it needs, so as to start quickly. */
@EnableCaching
@Import({BinsweepAutoConfiguration.class, SpringAgent.Things.class})
class SpringAgent {
  static class Things {
    private final DataSource database = new RoutingDataSource(server("replica"), server("primary"));

    @Cacheable(cacheNames = "things", key = "#key")
    public String read(String key, UnaryOperator<String> load) {
      return load.apply(serverInUse());
    }

    @Cacheable(cacheNames = "things", key = "#key", sync = true)
    public String readInSync(String key, UnaryOperator<String> load) {
      return load.apply(serverInUse());
    }

    private String serverInUse() {
      try (Connection connection = database.getConnection()) {
        return connection.getSchema();
      } catch (SQLException error) {
        throw new IllegalStateException(error);
      }
    }
  }

  static Agent.Flavour start(JsonObject given) {
    Things things =
        new SpringApplicationBuilder(SpringAgent.class)
            .initializers(context -> context.getBeanFactory().registerSingleton("given", given))
            .properties(
                "spring.main.banner-mode=off",
                "logging.level.root=warn",
                "binsweep.caches=things",
                "binsweep.store=" + given.get("store").getAsString(),
                "binsweep.timeout=" + Agent.seconds(given, "timeout"),
                "binsweep.claim-ttl=" + Agent.seconds(given, "claim_ttl"),
                "binsweep.max-wait=" + Agent.seconds(given, "max_wait"),
                "binsweep.unclaimed-ttl=" + Agent.seconds(given, "unclaimed_ttl"))
            .run()
            .getBean(Things.class);
    // The runner numbers its rows, so the two kinds of method take turns.
    return (key, load) ->
        key.matches("(?s).*[02468]") ? things.readInSync(key, load) : things.read(key, load);
  }

  @Bean
  RedisConnectionFactory redis(JsonObject given) {
    String url = given.get("cache").getAsString();
    return new LettuceConnectionFactory(LettuceConnectionFactory.createRedisConfiguration(url));
  }

  @Bean
  CacheManager cacheManager(RedisConnectionFactory redis, JsonObject given) {
    var real = RedisCacheWriter.nonLockingRedisCacheWriter(redis);
    var mortal =
        imitate(
            RedisCacheWriter.class,
            (proxy, method, arguments) -> {
              Object result = method.invoke(real, arguments);
              if (method.getName().startsWith("put")) {
                Agent.filled();
              }
              return result;
            });
    return new RedisCacheManager(
        mortal,
        RedisCacheConfiguration.defaultCacheConfig()
            .computePrefixWith(name -> given.get("prefix").getAsString())
            .entryTtl(Agent.seconds(given, "ttl")));
  }

  /** The runner does the queries, so a connection here only tells which server it stands for. */
  private static DataSource server(String name) {
    InvocationHandler answers =
        (proxy, method, arguments) ->
            switch (method.getName()) {
              case "getSchema" -> name;
              case "getAutoCommit" -> true;
              case "getTransactionIsolation" -> Connection.TRANSACTION_REPEATABLE_READ;
              case "isClosed" -> false;
              default -> null;
            };
    return new SingleConnectionDataSource(imitate(Connection.class, answers), false);
  }

  private static <T> T imitate(Class<T> type, InvocationHandler handler) {
    return type.cast(
        Proxy.newProxyInstance(SpringAgent.class.getClassLoader(), new Class<?>[] {type}, handler));
  }
}
