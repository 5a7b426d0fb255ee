package binsweep.tests;

import static org.junit.jupiter.api.Assertions.assertTrue;

import io.lettuce.core.RedisClient;
import io.lettuce.core.api.sync.RedisCommands;
import java.time.Duration;
import java.util.List;
import java.util.UUID;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.BooleanSupplier;
import java.util.logging.Logger;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Timeout;

/** What the tests share. tests/clients runs them beside a real daemon. */
@Timeout(120)
abstract class Bed {
  static final String STORE = System.getenv("STORE");
  static final RedisCommands<String, String> REDIS =
      RedisClient.create(System.getenv("CACHE")).connect().sync();

  /** A test that waits this long for another reader's fill runs into its time limit. */
  static final Duration FOREVER = Duration.ofSeconds(500);

  private static final Logger LOGGER = Logger.getLogger("binsweep");

  final String key = UUID.randomUUID().toString();
  final List<String> warnings = new CopyOnWriteArrayList<>();

  @BeforeEach
  void collectWarnings() {
    LOGGER.setFilter(record -> !warnings.add(record.getMessage()));
  }

  static void assertTtl(long least, long most, String wholeKey) {
    long millis = REDIS.pttl(wholeKey);
    assertTrue(least * 1000 < millis && millis <= most * 1000, "its TTL is " + millis + " ms");
  }

  static void assertMentions(String phrase, Object text) {
    assertTrue(text.toString().contains(phrase), text + " lacks " + phrase);
  }

  static void waitUntil(BooleanSupplier condition) throws InterruptedException {
    while (!condition.getAsBoolean()) {
      Thread.sleep(5);
    }
  }
}
