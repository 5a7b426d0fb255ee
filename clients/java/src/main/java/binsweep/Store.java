package binsweep;

import java.io.IOException;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.List;

/** Asks the daemon's store, and stops asking for a while when it does not answer. */
final class Store {
  private static final int FAILURES_BEFORE_REST = 3;
  private static final Duration REST = Duration.ofSeconds(1);
  private static final int MAX_IDLE = 32;

  private final Settings settings;
  private final Deque<Connection> idle = new ArrayDeque<>();
  private long failuresInARow;
  private long restsUntil;
  private boolean isClosed;

  Store(Settings settings) {
    this.settings = settings;
  }

  /** Returns one line for each request, in one round trip, or no lines if the store is away. */
  List<String> ask(List<String> requests) {
    Connection connection = take();
    if (connection == null) {
      return List.of();
    }
    boolean isKept = false;
    try {
      List<String> replies = connection.exchange(requests);
      isKept = keep(connection);
      return replies;
    } catch (IOException error) {
      if (countFailure() == 1) {
        String warning = "the store at %s:%d is not used, so misses read the primary: %s";
        Client.LOG.log(
            System.Logger.Level.WARNING, warning.formatted(settings.host, settings.port, error));
      }
      return List.of();
    } finally {
      if (!isKept) {
        connection.close();
      }
    }
  }

  synchronized void close() {
    isClosed = true;
    closeIdle();
  }

  /** Returns null during a rest. */
  private synchronized Connection take() {
    if (failuresInARow >= FAILURES_BEFORE_REST) {
      if (System.nanoTime() - restsUntil < 0) {
        return null;
      }
      // This call tries the store, and the others do not wait with it.
      restsUntil = System.nanoTime() + settings.timeout.plus(REST).toNanos();
    }
    return idle.isEmpty() ? new Connection(settings) : idle.removeLast();
  }

  private synchronized boolean keep(Connection connection) {
    failuresInARow = 0;
    return !isClosed && idle.size() < MAX_IDLE && idle.add(connection);
  }

  private synchronized long countFailure() {
    restsUntil = System.nanoTime() + REST.toNanos();
    // A takeover ends every connection at once.
    closeIdle();
    return ++failuresInARow;
  }

  private void closeIdle() {
    idle.forEach(Connection::close);
    idle.clear();
  }
}
