package binsweep.tests;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;

import binsweep.spring.ClaimedCache;
import com.zaxxer.hikari.HikariDataSource;
import java.util.concurrent.Callable;
import org.junit.jupiter.api.AfterEach;
import org.springframework.data.redis.cache.RedisCacheManager;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.transaction.PlatformTransactionManager;
import org.springframework.transaction.TransactionDefinition;
import org.springframework.transaction.TransactionStatus;
import org.springframework.transaction.support.DefaultTransactionDefinition;

/** What the tests of the adapter share. */
abstract class SpringBed extends Bed {
  static final String ON_PRIMARY = "new";
  static final String ON_REPLICA = "Ada";

  final Site.Users users = Site.CONTEXT.getBean(Site.Users.class);
  final RedisCacheManager manager = Site.CONTEXT.getBean(RedisCacheManager.class);
  final ClaimedCache cache = (ClaimedCache) manager.getCache("user");
  final JdbcTemplate database = Site.CONTEXT.getBean(JdbcTemplate.class);
  final PlatformTransactionManager transactions =
      Site.CONTEXT.getBean(PlatformTransactionManager.class);

  @AfterEach
  void noConnectionIsLeaked() {
    for (HikariDataSource pool : Site.CONTEXT.getBeansOfType(HikariDataSource.class).values()) {
      assertEquals(0, pool.isRunning() ? pool.getHikariPoolMXBean().getActiveConnections() : 0);
    }
  }

  String query() {
    return database.queryForObject("SELECT name FROM users WHERE id = 1", String.class);
  }

  /** Runs the query in a read-only transaction, which the application sends to the replica. */
  String queryReadOnly() {
    TransactionStatus transaction = beginReadOnly();
    String name = query();
    transactions.commit(transaction);
    return name;
  }

  TransactionStatus begin() {
    return transactions.getTransaction(TransactionDefinition.withDefaults());
  }

  TransactionStatus beginReadOnly() {
    var definition = new DefaultTransactionDefinition();
    definition.setReadOnly(true);
    return transactions.getTransaction(definition);
  }

  void assertCached(Object value) {
    assertTtl(100, 1000, "user:" + key);
    assertEquals(value, cache.get(key).get());
  }

  /** A claim that was not given back would keep the next reader waiting. */
  void assertEmptyAndFree() throws Exception {
    assertNull(cache.get(key));
    users.read(key, () -> "next");
    assertCached("next");
  }

  static Callable<String> throwing(Exception error) {
    return () -> {
      throw error;
    };
  }
}
