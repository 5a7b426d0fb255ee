package binsweep.spring;

import binsweep.Miss;
import java.util.Arrays;
import org.springframework.transaction.support.TransactionSynchronizationManager;

/** One miss of a Spring cache, and what is known of the queries that its thread has run since. */
final class Load {
  final ClaimedCache cache;
  final Miss miss;

  /** The thread had a transaction or a JPA session before the miss. */
  final boolean hasOuterSession = isInSession();

  private final byte[] key;
  private final long began = Loads.tick();
  private boolean hasUsedNewConnection;
  private boolean hasUsedOldConnection;

  Load(ClaimedCache cache, byte[] key, Miss miss) {
    this.cache = cache;
    this.key = key;
    this.miss = miss;
  }

  static boolean isInSession() {
    return TransactionSynchronizationManager.isActualTransactionActive()
        || !TransactionSynchronizationManager.getResourceMap().isEmpty();
  }

  boolean isOf(ClaimedCache cache, byte[] key) {
    return this.cache.equals(cache) && Arrays.equals(this.key, key);
  }

  /** Notes a statement on a connection that was taken from its pool at this tick. */
  void noteStatement(long connectionOpened) {
    if (connectionOpened > began) {
      hasUsedNewConnection = true;
    } else {
      hasUsedOldConnection = true;
    }
  }

  /**
   * A claim protects only what is read after it. An older connection may have an older snapshot, or
   * be to a replica when the key is marked. In a session, a load with no statement that we have
   * seen may have got its row from the session's memory, or from a connection that we do not know.
   */
  boolean isNewerThanClaim() {
    return !hasUsedOldConnection && (hasUsedNewConnection || !hasOuterSession);
  }
}
