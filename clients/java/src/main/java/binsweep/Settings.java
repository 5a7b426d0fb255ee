package binsweep;

import java.time.Duration;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** What a client can be told. Set it all before you make the client. */
public class Settings {
  private static final Pattern ADDRESS = Pattern.compile("([^/@\\s]+):([0-9]{1,5})");
  private static final Duration LONGEST_CLAIM = Duration.ofMinutes(10);
  private static final Duration LONGEST_TIME = Duration.ofDays(1);

  String host = "127.0.0.1";
  int port = 11311;
  String username;
  String password;
  Duration timeout = Duration.ofMillis(250);
  Duration claimTtl = Duration.ofSeconds(30);
  Duration maxWait = Duration.ofSeconds(1);
  Duration unclaimedTtl = Duration.ofSeconds(5);
  int maxPrimaryReads = 32;
  Duration markTtl = Duration.ofSeconds(10);

  /** Makes the default settings. */
  public Settings() {}

  /** Sets the address of the daemon's store, as HOST:PORT. */
  public Settings setStore(String store) {
    Matcher address = ADDRESS.matcher(store);
    require(
        address.matches() && Integer.parseInt(address.group(2)) <= 0xFFFF,
        "store must be HOST:PORT, such as binsweep:11311");
    host = address.group(1);
    port = Integer.parseInt(address.group(2));
    return this;
  }

  public Settings setUsername(String username) {
    this.username = username;
    return this;
  }

  public Settings setPassword(String password) {
    this.password = password;
    return this;
  }

  /** Sets the limit on each call to the store. */
  public Settings setTimeout(Duration timeout) {
    require(
        isBetween(timeout, Duration.ofMillis(1), LONGEST_TIME),
        "timeout must be from 1 ms to a day, such as 250ms");
    this.timeout = timeout;
    return this;
  }

  /** Sets a claim's life. A load that takes over nine tenths of it is not cached. */
  public Settings setClaimTtl(Duration claimTtl) {
    this.claimTtl = wholeSeconds("claimTtl", claimTtl, LONGEST_CLAIM);
    return this;
  }

  /** Sets how long a reader waits for another's fill. It then loads, and does not fill. */
  public Settings setMaxWait(Duration maxWait) {
    require(
        isBetween(maxWait, Duration.ZERO, LONGEST_TIME),
        "maxWait must be from 0 to a day, such as 1s");
    this.maxWait = maxWait;
    return this;
  }

  /** Sets the longest TTL of a fill that has no claim. */
  public Settings setUnclaimedTtl(Duration unclaimedTtl) {
    this.unclaimedTtl = wholeSeconds("unclaimedTtl", unclaimedTtl, LONGEST_TIME);
    return this;
  }

  /** Sets the cap on loads from the primary. Past it, a load reads a replica and is not cached. */
  public Settings setMaxPrimaryReads(int maxPrimaryReads) {
    require(maxPrimaryReads >= 1, "maxPrimaryReads must be at least 1");
    this.maxPrimaryReads = maxPrimaryReads;
    return this;
  }

  /** Sets how long {@link Client#written} marks a key. Keep it above binsweep's lag. */
  public Settings setMarkTtl(Duration markTtl) {
    this.markTtl = wholeSeconds("markTtl", markTtl, LONGEST_TIME);
    return this;
  }

  void checkLogin() {
    require(
        (username == null) == (password == null),
        "username and password go together: set both, or neither");
  }

  private static Duration wholeSeconds(String name, Duration time, Duration most) {
    require(
        time.toNanosPart() == 0 && isBetween(time, Duration.ofSeconds(1), most),
        name + " must be whole seconds, from 1s to " + most.toSeconds() + "s");
    return time;
  }

  private static boolean isBetween(Duration time, Duration least, Duration most) {
    return time.compareTo(least) >= 0 && time.compareTo(most) <= 0;
  }

  private static void require(boolean holds, String advice) {
    if (!holds) {
      throw new IllegalArgumentException(advice);
    }
  }
}
