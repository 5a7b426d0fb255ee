package binsweep;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.Consumer;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** One reader's load of one key, from its claim to its confirm. docs/claims.md has the reasons. */
public final class Miss implements AutoCloseable {
  /** The rest of a claim's time is left for the fill to land. */
  private static final double SHARE_FOR_LOAD = 0.9;

  private static final Pattern HOLDER = Pattern.compile("HD t([0-9]{1,9}) c([0-9]+)");

  private final Client client;
  private final String claim;
  private final long loadEnds;
  private final AtomicBoolean isOver = new AtomicBoolean();
  private Source source = Source.PRIMARY;
  private boolean mayFill = true;

  /** The claim's token, or null if this reader has no claim. */
  private String token;

  /** The token of another reader's claim, if that is young enough to wait for. */
  private String rival;

  /** A Bloom filter says that there is no such row. */
  private boolean isAbsent;

  /** Claims the key and asks for its marks, in one round trip. */
  Miss(Client client, byte[] key, Options<?> options) {
    this.client = client;
    String name = Wire.name(key);
    claim = "binsweep:claim:" + name;
    loadEnds = System.nanoTime() + (long) (SHARE_FOR_LOAD * client.settings.claimTtl.toNanos());

    // Under a digest, a purge can tell the key only from the claim's value.
    String value = name.equals(Wire.raw(key)) ? "1" : Wire.raw(key);
    long ttl = client.settings.claimTtl.toSeconds();
    var requests = new ArrayList<String>();
    requests.add("ms " + claim + " " + value.length() + " ME T" + ttl + " c\r\n" + value);
    requests.add("mg " + claim + " t c");
    requests.add(
        options.filter == null
            ? "mn"
            : "mg absent:" + Wire.name(options.filter) + ":" + Wire.name(options.filterValue));
    requests.add("mg mark:" + name);
    options.dependsOn.forEach(other -> requests.add("mg mark:" + Wire.name(other)));

    List<String> replies = client.store.ask(requests);
    if (!replies.isEmpty()) {
      readClaim(replies.get(0), replies.get(1));
      if (replies.subList(3, replies.size()).stream().allMatch("EN"::equals)) {
        source = Source.REPLICA;
        isAbsent = replies.get(2).equals("HD");
      }
    }
  }

  private void readClaim(String claimed, String held) {
    if (claimed.matches("HD c[0-9]+")) {
      token = claimed.substring("HD c".length());
    } else if (claimed.startsWith("NS")) {
      mayFill = false;
      Matcher holder = HOLDER.matcher(held);
      if (holder.matches()) {
        // A holder that has died must not make every reader wait until its claim ends.
        Duration age = client.settings.claimTtl.minusSeconds(Long.parseLong(holder.group(1)));
        rival = age.compareTo(client.settings.maxWait) < 0 ? holder.group(2) : null;
      } else {
        // The holder has finished between the two requests.
        rival = "";
      }
    }
  }

  /** Returns the server that the load should read. */
  public Source source() {
    return source;
  }

  /**
   * Ends the miss, and caches the loaded value if that is allowed.
   *
   * @param ttl the TTL that the value should have, or null for none
   * @param put stores the value with the TTL that it is given, and waits for the cache's reply
   * @param delete deletes the key, if the value turns out to be in doubt
   */
  public void fill(Duration ttl, Consumer<Duration> put, Runnable delete) {
    if (isOver.get() || !mayFill || hasExpired()) {
      close();
      return;
    }
    try {
      put.accept(hasClaim() ? ttl : client.unclaimedTtl(ttl));
    } catch (Throwable error) {
      // The value may yet land. With no token, the store remembers the claim as a void one.
      if (end() && hasClaim()) {
        client.store.ask(List.of("md " + claim));
      }
      throw error;
    }
    if (!giveBack()) {
      try {
        delete.run();
      } catch (RuntimeException error) {
        String warning = "a value that may be old is left to binsweep's last delete: " + error;
        Client.LOG.log(System.Logger.Level.WARNING, warning);
      }
    }
  }

  /** Ends the miss with no fill, unless it has ended already. */
  @Override
  public void close() {
    giveBack();
  }

  boolean hasClaim() {
    return token != null;
  }

  boolean hasExpired() {
    return System.nanoTime() - loadEnds >= 0;
  }

  boolean isAbsent() {
    return isAbsent;
  }

  /** Returns null if there is no reader to wait for. */
  String rival() {
    return isAbsent ? null : rival;
  }

  /** The replica may be behind, so what it gives is not cached. */
  void divertToReplica() {
    source = Source.REPLICA;
    mayFill = false;
  }

  /** Returns false if there was a claim, and that may be void. */
  private boolean giveBack() {
    boolean wasOpen = end();
    return !hasClaim()
        || (wasOpen
            && client.store.ask(List.of("md " + claim + " C" + token)).equals(List.of("HD")));
  }

  private boolean end() {
    client.primaryReads.release(this);
    return !isOver.getAndSet(true);
  }
}
