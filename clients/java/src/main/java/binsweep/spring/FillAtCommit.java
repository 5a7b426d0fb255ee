package binsweep.spring;

import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.stream.Stream;
import org.springframework.transaction.support.TransactionSynchronization;
import org.springframework.transaction.support.TransactionSynchronizationManager;

/**
 * A fill that keeps its claim until the transaction commits. The value may show the transaction's
 * own writes, and a rollback leaves nothing in the binlog that would delete it.
 */
final class FillAtCommit implements TransactionSynchronization {
  /** A JTA transaction may end on another thread, hence the kind of list. */
  private static final ThreadLocal<List<Load>> WAITING =
      ThreadLocal.withInitial(CopyOnWriteArrayList::new);

  private final List<Load> waiting = WAITING.get();
  private final Load load;
  private final Runnable fill;

  private FillAtCommit(Load load, Runnable fill) {
    this.load = load;
    this.fill = fill;
  }

  /** Runs the fill at once, unless the thread is in a transaction that may write. */
  static void schedule(Load load, Runnable fill) {
    // A listener that runs after a transaction finds it active, and its synchronization not.
    if (!TransactionSynchronizationManager.isActualTransactionActive()
        || !TransactionSynchronizationManager.isSynchronizationActive()
        || TransactionSynchronizationManager.isCurrentTransactionReadOnly()) {
      fill.run();
      return;
    }
    TransactionSynchronizationManager.registerSynchronization(new FillAtCommit(load, fill));
    WAITING.get().add(load);
  }

  static Stream<Load> all() {
    return WAITING.get().stream();
  }

  /** Keeps this thread's waiting fills from undoing what it is about to do to the cache. */
  static void cancel(ClaimedCache cache) {
    all().filter(load -> load.cache.equals(cache)).forEach(load -> load.miss.close());
  }

  @Override
  public void savepointRollback(Object savepoint) {
    load.miss.close();
  }

  @Override
  public void afterCompletion(int status) {
    waiting.remove(load);
    if (status == STATUS_COMMITTED) {
      fill.run();
    } else {
      load.miss.close();
    }
  }
}
