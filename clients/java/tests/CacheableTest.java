package binsweep.tests;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertSame;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static org.junit.jupiter.api.Assertions.fail;

import binsweep.Client;
import java.io.IOException;
import java.util.Optional;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.Test;
import org.springframework.cache.Cache;
import org.springframework.data.redis.cache.RedisCache;
import org.springframework.data.redis.connection.RedisConnectionFactory;

/** Spring's cache annotations, outside a transaction. */
class CacheableTest extends SpringBed {
  @Test
  void aMarkedKeyIsLoadedFromThePrimaryAndNothingElseIs() throws Exception {
    assertEquals(ON_REPLICA, users.read(key, this::queryReadOnly));
    assertTrue(cache.written(key));
    assertEquals(ON_PRIMARY, users.read(key, this::queryReadOnly));
    cache.written(key);
    assertEquals(ON_PRIMARY, users.readInSync(key, this::queryReadOnly));
    assertCached(ON_PRIMARY);
    assertEquals(ON_REPLICA, queryReadOnly());
  }

  @Test
  void theDaemonVoidsALoadThatAnUpdateOvertakes() throws Exception {
    String update = "UPDATE users SET name = '" + key.substring(0, 8) + "' WHERE id = 2";
    users.read(
        "2",
        () -> {
          REDIS.set("user:2", "the daemon deletes this");
          database.update(update);
          waitUntil(() -> REDIS.exists("user:2") == 0);
          return "old";
        });
    assertNull(cache.get("2"));
  }

  @Test
  void springWithoutTheAdapterReadsTheSameEntries() throws Exception {
    Cache bare = Site.manager(Site.CONTEXT.getBean(RedisConnectionFactory.class)).getCache("user");
    users.read(key, () -> "v");
    users.readInSync(key + "null", () -> null);
    assertEquals("v", bare.get(key).get());
    assertNull(bare.get(key + "null").get());
  }

  @Test
  void nullAndAnEmptyOptionalAreCached() throws Exception {
    assertNull(users.read(key, () -> null));
    assertNull(users.readInSync(key, () -> fail("it is loaded again")));
    assertCached(null);
    users.find(key + 1, Optional::empty);
    assertEquals(Optional.empty(), users.find(key + 1, () -> fail("it is loaded again")));
  }

  @Test
  void unlessGivesTheClaimBack() throws Exception {
    assertEquals("unwanted", users.readUnless(key, () -> "unwanted"));
    assertEmptyAndFree();
  }

  @Test
  void aMethodThatThrowsGivesTheClaimBackAndLeavesThePrimary() throws Exception {
    cache.written(key);
    var error = new IOException();
    assertSame(error, assertThrows(IOException.class, () -> users.read(key, throwing(error))));
    assertSame(error, assertThrows(Exception.class, () -> users.readInSync(key, throwing(error))));
    assertEquals(ON_REPLICA, queryReadOnly());
    assertEmptyAndFree();
  }

  @Test
  void aValueThatCannotBeSerialisedGivesTheClaimBack() throws Exception {
    assertThrows(RuntimeException.class, () -> users.find(key, () -> Optional.of(new Object())));
    assertEmptyAndFree();
  }

  @Test
  void aMarkSteersTheCallsInsideItsOwnButNotTheCallAroundIt() throws Exception {
    cache.written(key);
    assertEquals(ON_PRIMARY, users.read(key, () -> users.read(key + 1, this::queryReadOnly)));
    cache.written(key);
    Callable<String> both = () -> users.read(key, this::queryReadOnly) + queryReadOnly();
    assertEquals(ON_PRIMARY + ON_REPLICA, users.read(key + 2, both));
    assertCached(ON_PRIMARY);
    assertTtl(100, 1000, "user:" + key + 2);
  }

  @Test
  void aCallDoesNotWaitForItsOwnCaller() throws Exception {
    users.read(key, () -> users.read(key, () -> "inner") + ", outer");
    assertCached("inner, outer");
  }

  @Test
  void eachOfSeveralCachesIsFilledOrGivenBack() throws Exception {
    users.readEither(key, () -> "v");
    assertCached("v");
    assertTtl(100, 1000, "other:" + key);
    cache.evictIfPresent(key);
    assertEquals("v", users.readEither(key, () -> fail("it is loaded again")));
    assertEmptyAndFree();
  }

  @Test
  void aCacheThatIsNotListedIsLeftAlone() throws Exception {
    Cache sessions = assertInstanceOf(RedisCache.class, manager.getCache("session"));
    Site.CONTEXT.getBean(Client.class).mark(("session:" + key).getBytes(UTF_8));
    assertEquals(ON_REPLICA, users.readUnlisted(key, this::queryReadOnly));
    sessions.putIfAbsent(key + 1, "v");
    assertTtl(100, 1000, "session:" + key + 1);
  }

  @Test
  void aPutThatFollowsNoMissKeepsItsTtlAndNoOlderLoadOverwritesIt() throws Exception {
    users.read(
        key,
        () -> {
          users.save(key, "saved");
          waitUntil(() -> REDIS.exists("user:" + key) == 1);
          return "old";
        });
    assertEquals("saved", cache.get(key).get());
    assertTtl(100, 1000, "user:" + key);
    users.remove(key);
    waitUntil(() -> cache.get(key) == null);
  }

  @Test
  void theCacheItselfClaimsOnlyWhenItIsGivenALoader() throws Exception {
    cache.written(key);
    assertNull(cache.get(key));
    assertEquals(ON_REPLICA, queryReadOnly());
    assertEquals(ON_PRIMARY, cache.get(key, this::queryReadOnly));
    assertCached(ON_PRIMARY);
  }

  @Test
  void aLoaderMayUseItsOwnKey() throws Exception {
    Callable<String> loader =
        () -> {
          assertNull(cache.get(key));
          cache.put(key, "early");
          return "late";
        };
    assertEquals("late", cache.get(key, loader));
    waitUntil(() -> "late".equals(cache.get(key).get()));
    assertTtl(0, 100, "user:" + key);
  }

  @Test
  void aPutOfYourOwnIsShortLivedOnlyAfterAMiss() throws Exception {
    cache.put(key + ":put", "v");
    cache.putIfAbsent(key + ":absent", "v");
    assertNull(cache.get(key));
    cache.put(key, "v");
    waitUntil(() -> REDIS.exists("user:" + key, "user:" + key + ":put") == 2);
    assertTtl(100, 1000, "user:" + key + ":put");
    assertTtl(100, 1000, "user:" + key + ":absent");
    assertTtl(0, 100, "user:" + key);
  }

  @Test
  void aFutureIsShortLivedEvenAfterAnotherPutAndSaysSo() throws Exception {
    var value = new CompletableFuture<String>();
    CompletableFuture<String> read = users.readWhenDone(key, value);
    waitUntil(() -> value.getNumberOfDependents() > 0);
    users.save(key, "saved");
    waitUntil(() -> REDIS.exists("user:" + key) == 1);
    value.complete("old");
    assertEquals("old", read.join());
    waitUntil(() -> "old".equals(cache.get(key).get()));
    assertTtl(0, 100, "user:" + key);

    assertEquals("v", users.readLater(key + ":sync").join());
    assertTtl(0, 100, "user:" + key + ":sync");
    assertMentions("takes no claim", warnings);
  }
}
