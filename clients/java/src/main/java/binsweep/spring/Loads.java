package binsweep.spring;

import binsweep.Source;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import java.util.concurrent.atomic.AtomicLong;
import java.util.stream.Stream;

/**
 * A thread's loads. Spring tells a cache nothing when a method throws or {@code unless} holds, so
 * each cached call has a scope, whose end gives back the claims that were not filled.
 */
final class Loads {
  private static final AtomicLong CLOCK = new AtomicLong();

  /** The loads of each cached call on the stack, with the innermost call first. */
  private static final ThreadLocal<Deque<List<Load>>> SCOPES =
      ThreadLocal.withInitial(ArrayDeque::new);

  private Loads() {}

  /** Returns a number that orders claims and connections. */
  static long tick() {
    return CLOCK.incrementAndGet();
  }

  static void enterScope() {
    SCOPES.get().push(new ArrayList<>());
  }

  static void leaveScope() {
    SCOPES.get().pop().stream().filter(load -> !load.isTaken).forEach(load -> load.miss.close());
  }

  static boolean isInScope() {
    return !SCOPES.get().isEmpty();
  }

  static void add(Load load) {
    SCOPES.get().getFirst().add(load);
  }

  /** Takes the innermost call's open load of this key and returns it, or else null. */
  static Load take(ClaimedCache cache, byte[] key) {
    Load load = find(cache, key);
    if (load != null) {
      load.isTaken = true;
    }
    return load;
  }

  /** Returns the innermost call's open load of this key, or else null. */
  static Load find(ClaimedCache cache, byte[] key) {
    return innermost(cache, key).filter(load -> !load.isTaken).findFirst().orElse(null);
  }

  /** Whether the innermost call has missed this key, even if it has put it since. */
  static boolean hasMissed(ClaimedCache cache, byte[] key) {
    return innermost(cache, key).findAny().isPresent();
  }

  private static Stream<Load> innermost(ClaimedCache cache, byte[] key) {
    List<Load> loads = isInScope() ? SCOPES.get().getFirst() : List.of();
    return loads.stream().filter(load -> load.isOf(cache, key));
  }

  static Stream<Load> all() {
    return SCOPES.get().stream().flatMap(List::stream).filter(load -> !load.isTaken);
  }

  /** What an inner call loads goes into the outer call's value too, so one marked key is enough. */
  static boolean needPrimary() {
    return all().anyMatch(load -> load.miss.source() == Source.PRIMARY);
  }
}
