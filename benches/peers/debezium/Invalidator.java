package binsweep.peer;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.debezium.connector.base.QueueProvider;
import io.debezium.embedded.Connect;
import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.format.ChangeEventFormat;
import io.debezium.pipeline.DataChangeEvent;
import java.lang.management.ManagementFactory;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Map;
import java.util.Properties;
import java.util.Set;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;
import java.util.concurrent.LinkedBlockingQueue;
import javax.management.JMException;
import javax.management.ObjectName;
import org.apache.kafka.connect.data.Struct;
import org.apache.kafka.connect.storage.MemoryOffsetBackingStore;
import redis.clients.jedis.Jedis;

/**
 * A tuned invalidator on Debezium's embedded engine, for the benchmark to compare with.
 *
 * <p>Arguments: MYSQL_PORT REDIS_PORT BINLOG_FILE OFFSET
 */
public final class Invalidator {
  private static final int KEYS_PER_COMMAND = 512;

  /** The keys that the connector has read and that are not yet sent to Redis. */
  private static final BlockingQueue<String> owed = new LinkedBlockingQueue<>(1 << 16);

  private Invalidator() {}

  /** The engine has no setting for where to start, so this store says that it stopped there. */
  public static final class StartingOffset extends MemoryOffsetBackingStore {
    private static String json;

    public StartingOffset() {}

    @Override
    public Future<Map<ByteBuffer, ByteBuffer>> get(Collection<ByteBuffer> partitions) {
      var offset = ByteBuffer.wrap(json.getBytes(UTF_8));
      return CompletableFuture.completedFuture(Map.of(partitions.iterator().next(), offset));
    }

    @Override
    public Set<Map<String, Object>> connectorPartitions(String connector) {
      return Set.of();
    }
  }

  /**
   * Takes the place of the connector's queue, and hands each key over as soon as it is read.
   *
   * <p>The engine takes records from that queue only when a batch is full or the poll interval has
   * passed, so its settings give either throughput or low latency. With this it sees no records and
   * commits no offsets, which suits a peer: none keeps a checkpoint.
   */
  public static final class Handover implements QueueProvider<DataChangeEvent> {
    public Handover() {}

    @Override
    public String name() {
      return "handover";
    }

    @Override
    public void configure(Map<String, ?> settings) {}

    @Override
    public void enqueue(DataChangeEvent event) throws InterruptedException {
      owed.put("row:" + ((Struct) event.getRecord().key()).get("id"));
    }

    @Override
    public DataChangeEvent poll() {
      return null;
    }

    @Override
    public int size() {
      return 0;
    }
  }

  public static void main(String[] args) throws Exception {
    // The engine's threads would otherwise keep a failed peer alive.
    Thread.setDefaultUncaughtExceptionHandler((thread, error) -> fail(error));

    var settings = new Properties();
    try (var file = Invalidator.class.getResourceAsStream("/engine.properties")) {
      settings.load(file);
    }
    settings.setProperty("database.port", args[0]);
    settings.setProperty("offset.storage", StartingOffset.class.getName());
    StartingOffset.json = "{\"file\":\"%s\",\"pos\":%s}".formatted(args[2], args[3]);

    try (var cache = new Jedis("127.0.0.1", Integer.parseInt(args[1]))) {
      cache.ping();
      var engine =
          DebeziumEngine.create(ChangeEventFormat.of(Connect.class))
              .using(settings)
              .using((success, message, error) -> fail(new IllegalStateException(message, error)))
              .notifying(event -> {})
              .build();
      new Thread(engine).start();
      waitUntilStreaming();
      System.out.println("ready");
      delete(cache);
    }
  }

  /**
   * The engine's callbacks come before the schema is read, so this asks the connector's metrics.
   */
  private static void waitUntilStreaming() throws JMException, InterruptedException {
    var metrics = ManagementFactory.getPlatformMBeanServer();
    var name =
        new ObjectName("debezium.mysql:type=connector-metrics,context=streaming,server=peer");
    while (!metrics.isRegistered(name) || !(Boolean) metrics.getAttribute(name, "Connected")) {
      Thread.sleep(1);
    }
  }

  /** Sends, as one pipeline, whatever has gathered while the last one was on its way. */
  private static void delete(Jedis cache) throws InterruptedException {
    var keys = new ArrayList<String>();
    while (true) {
      keys.add(owed.take());
      owed.drainTo(keys);
      try (var pipeline = cache.pipelined()) {
        for (int first = 0; first < keys.size(); first += KEYS_PER_COMMAND) {
          int end = Math.min(first + KEYS_PER_COMMAND, keys.size());
          pipeline.unlink(keys.subList(first, end).toArray(String[]::new));
        }
      }
      keys.clear();
    }
  }

  private static void fail(Throwable error) {
    error.printStackTrace();
    Runtime.getRuntime().halt(1);
  }
}
