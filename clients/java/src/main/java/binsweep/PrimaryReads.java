package binsweep;

import java.util.HashSet;
import java.util.Set;

/** The cap on loads from the primary. A load that hangs keeps its place only until it expires. */
final class PrimaryReads {
  private final int cap;
  private final Set<Miss> admitted = new HashSet<>();

  PrimaryReads(int cap) {
    this.cap = cap;
  }

  synchronized boolean admit(Miss miss) {
    admitted.removeIf(Miss::hasExpired);
    return admitted.size() < cap && admitted.add(miss);
  }

  synchronized void release(Miss miss) {
    admitted.remove(miss);
  }
}
