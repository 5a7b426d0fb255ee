package binsweep.tests;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;

import binsweep.Client;
import binsweep.Miss;
import binsweep.spring.ClaimedCache;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import org.junit.jupiter.api.Test;
import org.springframework.transaction.TransactionStatus;
import org.springframework.transaction.support.DefaultTransactionDefinition;
import org.springframework.transaction.support.TransactionSynchronization;
import org.springframework.transaction.support.TransactionSynchronizationManager;

/** Cached calls inside a transaction. */
class TransactionTest extends SpringBed {
  private String renameAndQuery() {
    database.update("UPDATE users SET name = 'uncommitted' WHERE id = 1");
    return query();
  }

  @Test
  void aTransactionThatHasNotQueriedYetFollowsTheMarkAndFills() throws Exception {
    cache.written(key);
    TransactionStatus transaction = beginReadOnly();
    assertEquals(ON_PRIMARY, users.read(key, this::query));
    assertCached(ON_PRIMARY);
    transactions.commit(transaction);
  }

  @Test
  void whatAnOlderSnapshotGivesIsNotCached() throws Exception {
    TransactionStatus transaction = beginReadOnly();
    query();
    cache.written(key);
    assertEquals(ON_REPLICA, users.read(key, this::query));
    assertEquals(ON_REPLICA, users.readInSync(key, this::query));
    transactions.commit(transaction);
    assertEmptyAndFree();
  }

  /** Begins a READ COMMITTED transaction, and runs its first query on the replica. */
  private TransactionStatus beginReadCommitted() {
    var definition = new DefaultTransactionDefinition();
    definition.setReadOnly(true);
    definition.setIsolationLevel(DefaultTransactionDefinition.ISOLATION_READ_COMMITTED);
    TransactionStatus transaction = transactions.getTransaction(definition);
    assertEquals(ON_REPLICA, query());
    return transaction;
  }

  @Test
  void anOlderTransactionFillsOnlyUnderReadCommitted() throws Exception {
    TransactionStatus transaction = beginReadOnly();
    query();
    users.read(key, this::query);
    transactions.commit(transaction);
    assertNull(cache.get(key));

    transaction = beginReadCommitted();
    users.read(key, this::query);
    transactions.commit(transaction);
    assertCached(ON_REPLICA);
  }

  @Test
  void readCommittedDoesNotFillAMarkedKeyFromAReplica() throws Exception {
    TransactionStatus transaction = beginReadCommitted();
    cache.written(key);
    users.read(key, this::query);
    transactions.commit(transaction);
    assertEmptyAndFree();
  }

  @Test
  void norDoesItFillBesideASessionThatMayRememberRows() throws Exception {
    TransactionStatus transaction = beginReadCommitted();
    TransactionSynchronizationManager.bindResource(key, "a session, bound as JPA's is");
    users.read(key, this::query);
    TransactionSynchronizationManager.unbindResource(key);
    transactions.commit(transaction);
    assertEmptyAndFree();
  }

  @Test
  void aNewTransactionInsideAnOldOneFillsUnlessTheOldOneIsReadToo() throws Exception {
    TransactionStatus transaction = beginReadOnly();
    query();
    cache.written(key);
    assertEquals(ON_PRIMARY, users.readInNewTransaction(key, this::query));
    users.read(key + 1, () -> query() + users.readInNewTransaction(key + 2, this::query));
    transactions.commit(transaction);
    assertCached(ON_PRIMARY);
    assertNull(cache.get(key + 1));
    assertTtl(100, 1000, "user:" + key + 2);
  }

  @Test
  void aLoadWithNoKnownStatementIsNotCachedAndSaysSoOnce() throws Exception {
    TransactionStatus transaction = beginReadOnly();
    var other = (ClaimedCache) manager.getCache("other");
    other.get(key, () -> "from the session's memory");
    other.get(key, () -> "from the session's memory");
    transactions.commit(transaction);
    assertNull(other.get(key));
    assertEquals(1, warnings.size());
    assertMentions("REQUIRES_NEW", warnings);
  }

  @Test
  void transactionsThatCannotFillDoNotQueueForTheClaim() throws Exception {
    TransactionStatus transaction = beginReadOnly();
    query();
    users.read(key, this::query);
    byte[] wholeKey = ("user:" + key).getBytes(StandardCharsets.UTF_8);
    Miss held =
        Site.CONTEXT.getBean(Client.class).begin(wholeKey, false, () -> false).orElseThrow();
    assertEquals(ON_REPLICA, users.read(key, this::query));
    held.close();
    transactions.commit(transaction);
  }

  @Test
  void aTransactionThatMayWriteFillsAtItsCommitAndDoesNotWaitForItself() throws Exception {
    TransactionStatus transaction = begin();
    users.read(key, this::query);
    assertNull(cache.get(key));
    assertEquals(ON_PRIMARY, users.read(key, this::query));
    transactions.commit(transaction);
    assertCached(ON_PRIMARY);
  }

  @Test
  void aChangeToTheReturnedValueIsNotCached() {
    TransactionStatus transaction = begin();
    users.find(key, () -> Optional.of(new ArrayList<>(List.of(query())))).orElseThrow().clear();
    transactions.commit(transaction);
    assertCached(List.of(ON_PRIMARY));
  }

  @Test
  void aWriteThatIsRolledBackIsNeverCached() throws Exception {
    TransactionStatus transaction = begin();
    assertEquals("uncommitted", users.read(key, this::renameAndQuery));
    transactions.rollback(transaction);
    assertEmptyAndFree();
  }

  @Test
  void norIsOneThatIsRolledBackToASavepoint() throws Exception {
    TransactionStatus transaction = begin();
    var savepoints = new ArrayList<Object>();
    users.read(
        key,
        () -> {
          savepoints.add(transaction.createSavepoint());
          return renameAndQuery();
        });
    transaction.rollbackToSavepoint(savepoints.get(0));
    transactions.commit(transaction);
    assertEmptyAndFree();
  }

  @Test
  void aWaitingFillDoesNotUndoAnEviction() throws Exception {
    TransactionStatus transaction = begin();
    users.read(key, this::query);
    cache.evictIfPresent(key);
    transactions.commit(transaction);
    assertEmptyAndFree();
  }

  @Test
  void aListenerMayLoadAfterTheCommit() {
    TransactionStatus transaction = begin();
    TransactionSynchronizationManager.registerSynchronization(
        new TransactionSynchronization() {
          @Override
          public void afterCompletion(int status) {
            cache.get(key, TransactionTest.this::query);
          }
        });
    transactions.commit(transaction);
    assertCached(ON_PRIMARY);
  }

  @Test
  void aTransactionAwareCacheStillWaitsForTheCommit() throws Exception {
    TransactionStatus transaction = begin();
    users.readAware(key, this::query);
    assertEquals(0, REDIS.exists("user:" + key));
    transactions.commit(transaction);
    assertCached(ON_PRIMARY);

    transaction = begin();
    users.saveAware(key, "rolled back");
    users.removeAware(key);
    transactions.rollback(transaction);
    assertCached(ON_PRIMARY);

    transaction = begin();
    users.saveAware(key, "saved");
    transactions.commit(transaction);
    waitUntil(() -> "saved".equals(cache.get(key).get()));
    assertCached("saved");
  }
}
