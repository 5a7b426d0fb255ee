package binsweep.tests;

import static binsweep.Source.PRIMARY;
import static binsweep.Source.REPLICA;
import static java.nio.charset.StandardCharsets.UTF_8;
import static java.time.Duration.ofMillis;
import static java.time.Duration.ofSeconds;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static org.junit.jupiter.api.Assertions.fail;

import binsweep.Cache;
import binsweep.Client;
import binsweep.Miss;
import binsweep.Options;
import binsweep.Settings;
import binsweep.Source;
import java.io.IOException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.function.BooleanSupplier;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.function.Executable;

/** What the conformance suite leaves out of {@code getOrLoad}. */
class ClientTest extends Bed {
  private final List<Source> sources = new ArrayList<>();
  private Cache<String> cache = new LettuceCache(REDIS);
  private Client client = new Client(settings());

  private static Settings anonymous() {
    return new Settings().setStore(STORE).setTimeout(ofSeconds(10)).setUnclaimedTtl(ofSeconds(100));
  }

  private static Settings settings() {
    return anonymous().setUsername("app").setPassword("pw");
  }

  private String read(String key, Options<String> options, Callable<String> load) throws Exception {
    return client.getOrLoad(
        cache,
        key,
        ofSeconds(1000),
        options,
        source -> {
          sources.add(source);
          return load.call();
        });
  }

  private String read(String key, Callable<String> load) throws Exception {
    return read(key, new Options<>(), load);
  }

  private Miss claim() {
    return client.begin(key.getBytes(UTF_8), false, () -> false).orElseThrow();
  }

  @Test
  void notFoundIsCachedOnlyOnRequest() throws Exception {
    assertNull(read(key, () -> null));
    assertNull(cache.get(key));
    var options = new Options<String>().notFound("-", ofSeconds(500));
    assertNull(read(key, options, () -> null));
    assertNull(read(key, options, () -> fail("it is loaded again")));
    assertTtl(100, 500, key);
  }

  @Test
  void jitterOnlyShortensATtl() throws Exception {
    for (int number = 0; number < 40; number++) {
      read(key + number, new Options<String>().jitter(0.5), () -> "v");
      assertTtl(400, 1000, key + number);
    }
    var ttls = IntStream.range(0, 40).mapToLong(it -> REDIS.ttl(key + it)).summaryStatistics();
    assertTrue(ttls.getMax() - ttls.getMin() > 200, ttls::toString);
  }

  @Test
  void aWriterReadsThePrimaryAndSoDoesAKeyThatDependsOnItsKey() throws Exception {
    read(key, () -> "v");
    assertTrue(client.written(cache, key));
    read(key, () -> "v");
    read(key + ":list", new Options<String>().dependsOn("other", key), () -> "v");
    read(key + ":other", new Options<String>().dependsOn("other"), () -> "v");
    assertEquals(List.of(REPLICA, PRIMARY, PRIMARY, REPLICA), sources);
  }

  @Test
  void aWriteVoidsTheLoadThatItOvertakes() throws Exception {
    assertEquals("true", read(key, () -> String.valueOf(client.written(cache, key))));
    assertNull(cache.get(key));
  }

  @Test
  void aFilterSparesTheDatabaseUnlessTheKeyIsMarked() throws Exception {
    var absent = new Options<String>().bloom("users", "99").notFound("-", ofSeconds(60));
    assertNull(read(key, absent, () -> fail("it is loaded")));
    assertNull(cache.get(key));
    assertEquals("v", read(key + 1, new Options<String>().bloom("users", "1"), () -> "v"));
    client.written(cache, key);
    assertEquals("v", read(key, absent, () -> "v"));
  }

  @Test
  void aWrongLoginOrAnotherServerIsNamedAndNotTrusted() throws Exception {
    var cases =
        Map.of(
            "refuses the login", settings().setPassword("wrong"),
            "wants a login", anonymous(),
            "has no claims", anonymous().setStore(System.getenv("MEMCACHED")));
    for (var each : cases.entrySet()) {
      client = new Client(each.getValue());
      assertFalse(client.written(cache, key));
      read(key, () -> "v");
      assertMentions(each.getKey(), warnings.remove(0));
      assertTtl(0, 100, key);
    }
    assertEquals(List.of(PRIMARY, PRIMARY, PRIMARY), sources);
  }

  @Test
  void pastTheCapAReplicaIsReadAndNothingIsCached() throws Exception {
    client = new Client(settings().setMaxPrimaryReads(1).setMarkTtl(FOREVER));
    String other = key + ":other";
    client.written(cache, key);
    client.written(cache, other);
    read(key, () -> read(other, () -> "v"));
    assertEquals("v", cache.get(key));
    assertNull(cache.get(other));
    read(other, () -> "v");
    assertEquals(List.of(PRIMARY, REPLICA, PRIMARY), sources);
  }

  @Test
  void aLoadThatFailsFreesItsClaimAndItsPlaceOnThePrimary() throws Exception {
    client = new Client(settings().setMaxPrimaryReads(1).setMarkTtl(FOREVER));
    client.written(cache, key);
    Callable<String> failing =
        () -> {
          throw new IOException();
        };
    assertThrows(IOException.class, () -> read(key, failing));
    read(key, () -> "v");
    assertEquals("v", cache.get(key));
  }

  @Test
  void aLoadThatOutlastsItsClaimIsNotCached() throws Exception {
    client = new Client(settings().setClaimTtl(ofSeconds(1)));
    Miss miss = claim();
    Thread.sleep(1000);
    miss.fill(null, ttl -> fail("it is filled"), () -> fail("it is deleted"));
  }

  @Test
  void aFillThatFailsLeavesTheKeyToTheNextReader() throws Exception {
    cache =
        new LettuceCache(REDIS) {
          @Override
          public void set(String key, String value, Duration ttl) {
            super.set(key, value, ttl.negated());
          }
        };
    assertThrows(RuntimeException.class, () -> read(key, () -> "v"));
    cache = new LettuceCache(REDIS);
    read(key, () -> "v");
    assertEquals("v", cache.get(key));
  }

  @Test
  void aReaderThatGivesUpWaitingLoadsAndDoesNotFill() throws Exception {
    client = new Client(settings().setMaxWait(ofMillis(10)));
    claim();
    assertEquals("hasty", read(key, () -> "hasty"));
    assertNull(cache.get(key));
  }

  @Test
  void readersDoNotQueueForAKeyThatNoHolderFills() {
    client = new Client(settings().setMaxWait(ofSeconds(20)));
    var holders = new ArrayList<>(List.of(claim()));
    BooleanSupplier passOn =
        () -> {
          holders.get(holders.size() - 1).close();
          holders.add(claim());
          return false;
        };
    Miss miss = client.begin(key.getBytes(UTF_8), true, passOn).orElseThrow();
    assertEquals(3, holders.size());
    miss.fill(null, ttl -> fail("it is filled"), () -> fail("it is deleted"));
  }

  @Test
  void anInterruptEndsTheWaitAndIsKept() {
    client = new Client(settings().setMaxWait(FOREVER).setClaimTtl(FOREVER));
    claim();
    Thread.currentThread().interrupt();
    Miss miss = client.begin(key.getBytes(UTF_8), true, () -> false).orElseThrow();
    assertTrue(Thread.interrupted());
    miss.fill(null, ttl -> fail("it is filled"), () -> fail("it is deleted"));
  }

  @Test
  void aBadSettingIsNamed() {
    Map<String, Executable> cases =
        Map.of(
            "store", () -> new Settings().setStore("redis://a:1"),
            "claimTtl", () -> new Settings().setClaimTtl(ofSeconds(601)),
            "markTtl", () -> new Settings().setMarkTtl(ofMillis(1500)),
            "timeout", () -> new Settings().setTimeout(Duration.ZERO),
            "username", () -> new Client(new Settings().setUsername("a")),
            "jitter", () -> new Options<String>().jitter(10));
    cases.forEach(
        (name, call) -> assertMentions(name, assertThrows(IllegalArgumentException.class, call)));
  }
}
