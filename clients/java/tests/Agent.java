package binsweep.tests;

import static java.nio.charset.StandardCharsets.UTF_8;

import binsweep.Client;
import binsweep.Settings;
import com.google.gson.JsonObject;
import com.google.gson.JsonParser;
import io.lettuce.core.RedisClient;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.net.Socket;
import java.time.Duration;
import java.util.Locale;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.UnaryOperator;

/**
 * Does reads for the conformance suite, whose protocol is at the top of clients/conformance.toml.
 *
 * <p>Usage: Agent plain|spring SETTINGS
 */
public final class Agent {
  private static volatile boolean isDoomed;

  private final Map<Long, CompletableFuture<JsonObject>> answers = new ConcurrentHashMap<>();
  private final PrintStream runner;
  private final Flavour flavour;

  interface Flavour {
    /** Reads the key. The load is given "primary" or "replica". */
    String read(String key, UnaryOperator<String> load);
  }

  private static final class LoadFailed extends RuntimeException {
    private static final long serialVersionUID = 1;
  }

  private Agent(PrintStream runner, Flavour flavour) {
    this.runner = runner;
    this.flavour = flavour;
  }

  public static void main(String[] arguments) throws IOException {
    JsonObject given = JsonParser.parseString(arguments[1]).getAsJsonObject();
    Flavour flavour = arguments[0].equals("plain") ? plain(given) : SpringAgent.start(given);
    String[] address = given.get("runner").getAsString().split(":", 2);
    try (var socket = new Socket(address[0], Integer.parseInt(address[1]))) {
      socket.setTcpNoDelay(true);
      var agent = new Agent(new PrintStream(socket.getOutputStream(), true, UTF_8), flavour);
      new BufferedReader(new InputStreamReader(socket.getInputStream(), UTF_8))
          .lines()
          .forEach(line -> agent.hear(JsonParser.parseString(line).getAsJsonObject()));
    } finally {
      Runtime.getRuntime().halt(0);
    }
  }

  /** Each flavour calls this as soon as Redis has answered a fill. */
  static void filled() {
    if (isDoomed) {
      Runtime.getRuntime().halt(1);
    }
  }

  static Duration seconds(JsonObject given, String name) {
    return Duration.ofSeconds(given.get(name).getAsLong());
  }

  private static Flavour plain(JsonObject given) {
    var cache =
        new LettuceCache(RedisClient.create(given.get("cache").getAsString()).connect().sync()) {
          @Override
          public void set(String key, String value, Duration ttl) {
            super.set(key, value, ttl);
            filled();
          }
        };
    var client =
        new Client(
            new Settings()
                .setStore(given.get("store").getAsString())
                .setTimeout(seconds(given, "timeout"))
                .setClaimTtl(seconds(given, "claim_ttl"))
                .setMaxWait(seconds(given, "max_wait"))
                .setUnclaimedTtl(seconds(given, "unclaimed_ttl")));
    return (key, load) ->
        client.getOrLoad(
            cache,
            given.get("prefix").getAsString() + key,
            seconds(given, "ttl"),
            source -> load.apply(source.name().toLowerCase(Locale.ROOT)));
  }

  private void hear(JsonObject message) {
    if (message.has("read")) {
      long number = message.get("read").getAsLong();
      new Thread(() -> serve(number, message.get("key").getAsString())).start();
    } else {
      answers.remove(message.get("loaded").getAsLong()).complete(message);
    }
  }

  private void serve(long number, String key) {
    try {
      send("result", number, "value", flavour.read(key, source -> load(number, source)));
    } catch (LoadFailed error) {
      send("result", number, "value", null);
    }
  }

  private String load(long number, String source) {
    var pending = new CompletableFuture<JsonObject>();
    answers.put(number, pending);
    send("load", number, "source", source);
    JsonObject answer = pending.join();
    if (!answer.has("value")) {
      throw new LoadFailed();
    }
    isDoomed = answer.get("dies").getAsBoolean();
    return answer.get("value").getAsString();
  }

  private void send(String kind, long number, String field, String text) {
    var message = new JsonObject();
    message.addProperty(kind, number);
    message.addProperty(field, text);
    runner.println(message);
  }
}
