package binsweep.bench;

import binsweep.Client;
import binsweep.spring.RoutingDataSource;
import binsweep.tests.LettuceCache;
import com.zaxxer.hikari.HikariDataSource;
import io.lettuce.core.RedisClient;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.SplittableRandom;
import java.util.concurrent.Callable;
import java.util.concurrent.Executors;
import java.util.stream.IntStream;
import javax.sql.DataSource;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.cache.Cache;
import org.springframework.cache.CacheManager;
import org.springframework.cache.annotation.Cacheable;
import org.springframework.cache.annotation.EnableCaching;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Import;
import org.springframework.core.env.Environment;
import org.springframework.jdbc.core.JdbcTemplate;

/** A Spring shop. Usage: Shop PRIMARY_PORT REPLICA_PORT CACHE_URL STORE COMMAND [bare|wrapped] */
public final class Shop {
  private static final int PRODUCTS = 1000;
  private static final int READS = 100_000;
  private static final int READS_PER_WRITE = 100;
  private static final int THREADS = 32;
  private static final double SLOW_SHARE = 0.05;
  private static final long SLOW_MILLIS = 3000;
  private static final int TURNS = 5000;
  private static final Duration TTL = Duration.ofHours(1);

  private final String cacheUrl;
  private final String store;
  private final HikariDataSource primary;
  private final HikariDataSource replica;

  @EnableAutoConfiguration
  @EnableCaching
  @Import(Products.class)
  static class Application {
    @Bean
    DataSource dataSource(Shop shop, Environment settings) {
      return settings.containsProperty("binsweep.caches")
          ? new RoutingDataSource(shop.replica, shop.primary)
          : shop.replica;
    }
  }

  static class Products {
    private final JdbcTemplate database;

    Products(JdbcTemplate database) {
      this.database = database;
    }

    @Cacheable(cacheNames = "product", key = "#id")
    public int price(int id, long millis) throws InterruptedException {
      int price = query(database, id);
      if (millis > 0) {
        Thread.sleep(millis);
      }
      return price;
    }

    @Cacheable(cacheNames = "product", key = "#id", sync = true)
    public int priceInSync(int id, long millis) throws InterruptedException {
      // A call on this object does not go through the cache again.
      return price(id, millis);
    }
  }

  private Shop(String[] arguments) {
    primary = pool(arguments[0]);
    replica = pool(arguments[1]);
    cacheUrl = arguments[2];
    store = arguments[3];
  }

  public static void main(String[] arguments) throws Exception {
    var shop = new Shop(arguments);
    switch (arguments[4]) {
      case "cost" -> shop.cost();
      case "read" -> shop.read(arguments[5]);
      case "compare" -> shop.compare();
      default -> throw new IllegalArgumentException("the commands are cost, read and compare");
    }
  }

  private static HikariDataSource pool(String port) {
    var pool = new HikariDataSource();
    pool.setJdbcUrl("jdbc:mysql://127.0.0.1:" + port + "/shop");
    pool.setUsername("root");
    return pool;
  }

  private static int query(JdbcTemplate database, int id) {
    return database.queryForObject("SELECT price FROM products WHERE id = ?", Integer.class, id);
  }

  private ConfigurableApplicationContext start(String kind) {
    var builder =
        new SpringApplicationBuilder(Application.class)
            .initializers(context -> context.getBeanFactory().registerSingleton("shop", this))
            .properties(
                "spring.main.banner-mode=off",
                "logging.level.root=warn",
                "spring.data.redis.url=" + cacheUrl,
                "spring.cache.redis.time-to-live=" + TTL);
    if (kind.equals("wrapped")) {
      builder.properties("binsweep.caches=product", "binsweep.store=" + store);
    }
    return builder.run();
  }

  private void cost() throws Exception {
    try (var bare = start("bare");
        var wrapped = start("wrapped");
        var lettuce = RedisClient.create(cacheUrl)) {
      var cache = new LettuceCache(lettuce.connect().sync());
      Products plain = bare.getBean(Products.class);
      Products claimed = wrapped.getBean(Products.class);
      Runnable evict = () -> cache.delete("product::7");
      time("@Cacheable", evict, () -> plain.price(7, 0), () -> claimed.price(7, 0));
      time("sync = true", evict, () -> plain.priceInSync(7, 0), () -> claimed.priceInSync(7, 0));

      var database = new JdbcTemplate(replica);
      Client client = wrapped.getBean(Client.class);
      Callable<String> byHand =
          () -> {
            String price = cache.get("product:7");
            if (price == null) {
              price = String.valueOf(query(database, 7));
              cache.set("product:7", price, TTL);
            }
            return price;
          };
      time(
          "getOrLoad",
          () -> cache.delete("product:7"),
          byHand,
          () ->
              client.getOrLoad(cache, "product:7", TTL, it -> String.valueOf(query(database, 7))));
    }
  }

  /** Prints the medians of alternating calls, after as many again to warm the compiler up. */
  private static void time(String name, Runnable evict, Callable<?> bare, Callable<?> wrapped)
      throws Exception {
    List<Callable<?>> calls = List.of(bare, wrapped);
    for (String outcome : List.of("miss", "hit")) {
      long[][] nanos = new long[2][TURNS];
      for (int turn = 0; turn < 2 * TURNS; turn++) {
        for (int side : new int[] {turn % 2, 1 - turn % 2}) {
          if (outcome.equals("miss")) {
            evict.run();
          }
          long began = System.nanoTime();
          calls.get(side).call();
          nanos[side][turn % TURNS] = System.nanoTime() - began;
        }
      }
      Arrays.stream(nanos).forEach(Arrays::sort);
      double without = nanos[0][TURNS / 2] / 1e3;
      double with = nanos[1][TURNS / 2] / 1e3;
      System.out.printf(
          "%s, a %s: %.0f µs bare, %.0f µs wrapped, %.2f times%n",
          name, outcome, without, with, with / without);
    }
  }

  private void read(String kind) throws Exception {
    var threads = Executors.newFixedThreadPool(THREADS);
    try (var context = start(kind)) {
      IntStream.range(0, PRODUCTS).forEach(cacheOf(context)::evictIfPresent);
      Products products = context.getBean(Products.class);
      var visits = new ArrayList<Callable<Integer>>();
      IntStream.range(0, READS).forEach(number -> visits.add(() -> visit(products, number)));
      for (var visit : threads.invokeAll(visits)) {
        visit.get();
      }
      System.out.println(kind + ": " + visits.size() + " reads");
    } finally {
      threads.shutdown();
    }
  }

  private int visit(Products products, int number) throws InterruptedException {
    var chance = new SplittableRandom(number);
    if (number % READS_PER_WRITE == 0) {
      String raise = "UPDATE products SET price = price + 1 WHERE id = ?";
      new JdbcTemplate(primary).update(raise, chance.nextInt(PRODUCTS));
    }
    int id = chance.nextInt(PRODUCTS);
    long millis = chance.nextDouble() < SLOW_SHARE ? SLOW_MILLIS : 0;
    return number % 2 == 0 ? products.price(id, millis) : products.priceInSync(id, millis);
  }

  private void compare() {
    try (var context = start("bare")) {
      int cached = 0;
      int stale = 0;
      for (int id = 0; id < PRODUCTS; id++) {
        Integer price = cacheOf(context).get(id, Integer.class);
        if (price != null) {
          cached++;
          stale += price == query(new JdbcTemplate(primary), id) ? 0 : 1;
        }
      }
      System.out.println("  " + stale + " of " + cached + " cached keys are stale");
    }
  }

  private static Cache cacheOf(ConfigurableApplicationContext context) {
    return context.getBean(CacheManager.class).getCache("product");
  }
}
