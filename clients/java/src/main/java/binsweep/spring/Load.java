package binsweep.spring;

import binsweep.Miss;
import binsweep.Source;
import java.sql.Connection;
import java.sql.SQLException;
import java.util.Arrays;
import org.springframework.jdbc.datasource.ConnectionHolder;
import org.springframework.transaction.support.TransactionSynchronizationManager;

/** One miss of a Spring cache, and what is known of the queries that its thread has run since. */
final class Load {
  final ClaimedCache cache;
  final Miss miss;

  /** The thread had a transaction or a JPA session before the miss. */
  final boolean hasOuterSession = isInSession();

  /** That is a plain JDBC transaction, with no JPA or MyBatis session that remembers rows. */
  private final boolean isInPlainTransaction =
      TransactionSynchronizationManager.isActualTransactionActive()
          && TransactionSynchronizationManager.getResourceMap().values().stream()
              .allMatch(ConnectionHolder.class::isInstance);

  /** A put has taken the load, so it is no longer its scope that must end the miss. */
  boolean isTaken;

  private final byte[] key;
  private final long began = Loads.tick();
  private boolean hasReadAfresh;
  private boolean mayHaveReadOldRows;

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

  /** Notes a statement on a connection that was taken from its pool at the tick {@code opened}. */
  void noteStatement(Connection connection, long opened, boolean isToPrimary) throws SQLException {
    if (opened > began || readsAfresh(connection, isToPrimary)) {
      hasReadAfresh = true;
    } else {
      mayHaveReadOldRows = true;
    }
  }

  /** Under READ COMMITTED, each statement has a new snapshot, however old its transaction is. */
  private boolean readsAfresh(Connection connection, boolean isToPrimary) throws SQLException {
    // The driver may ask the server for the isolation level, so that comes last.
    return !mayHaveReadOldRows
        && isInPlainTransaction
        && (isToPrimary || miss.source() == Source.REPLICA)
        && connection.getTransactionIsolation() == Connection.TRANSACTION_READ_COMMITTED;
  }

  /**
   * A claim protects only what is read after it. An older connection may have an older snapshot, or
   * be to a replica when the key is marked. In a session, a load with no statement that we have
   * seen may have got its row from the session's memory, or from a connection that we do not know.
   */
  boolean isNewerThanClaim() {
    return !mayHaveReadOldRows && (hasReadAfresh || !hasOuterSession);
  }
}
