package recipe;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.gson.Gson;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.UUID;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.cache.annotation.Cacheable;
import org.springframework.cache.annotation.EnableCaching;
import org.springframework.jdbc.core.simple.JdbcClient;

/** Caches rows under Spring's default keys, and knows nothing of binsweep. */
@EnableAutoConfiguration
@EnableCaching
public class Application {
  private static final List<String> SCHEMA =
      List.of(
          "CREATE TABLE users (id BIGINT PRIMARY KEY, name VARCHAR(50))",
          "INSERT INTO users VALUES (1, 'Ada'), (2, 'Bob')",
          "CREATE TABLE stock (shop INT, item VARCHAR(20), amount INT, PRIMARY KEY (shop, item))",
          "INSERT INTO stock VALUES (1, 'a', 5), (1, 'Green tea', 6)",
          "CREATE TABLE orders (id BINARY(16) PRIMARY KEY, state VARCHAR(20))",
          "INSERT INTO orders VALUES (UNHEX('0A1B2C3D4E5F46789ABCDEF012345678'), 'open')");
  private static final List<UUID> ORDERS =
      List.of(UUID.fromString("0a1b2c3d-4e5f-4678-9abc-def012345678"), new UUID(0, 255));

  /** Each method gives null for a missing row, and Spring caches that too. */
  public static class Repository {
    private final JdbcClient database;

    public Repository(JdbcClient database) {
      this.database = database;
    }

    @Cacheable("users")
    public String user(long id) {
      return find("SELECT name FROM users WHERE id = ?", id);
    }

    @Cacheable("stock")
    public String stock(int shop, String item) {
      return find("SELECT amount FROM stock WHERE shop = ? AND item = ?", shop, item);
    }

    @Cacheable("orders")
    public String order(UUID id) {
      return find("SELECT state FROM orders WHERE id = UNHEX(REPLACE(?, '-', ''))", id.toString());
    }

    private String find(String query, Object... values) {
      return database.sql(query).params(values).query(String.class).optional().orElse(null);
    }
  }

  public static void main(String[] arguments) throws IOException {
    // Java's launcher for source files leaves these classes out of the loader that Spring asks.
    Thread.currentThread().setContextClassLoader(Application.class.getClassLoader());
    var builder =
        new SpringApplicationBuilder(Application.class, Repository.class)
            .properties(
                "spring.main.banner-mode=off",
                "logging.level.root=off",
                "spring.datasource.url=jdbc:mysql://127.0.0.1:${MYSQL_PORT}/app",
                "spring.datasource.username=root",
                "spring.data.redis.host=127.0.0.1",
                "spring.data.redis.port=${REDIS_PORT}");
    try (var context = builder.run()) {
      SCHEMA.forEach(statement -> context.getBean(JdbcClient.class).sql(statement).update());
      System.out.println("ready");
      var requests = new BufferedReader(new InputStreamReader(System.in, UTF_8));
      while (requests.readLine() != null) {
        System.out.println(new Gson().toJson(serve(context.getBean(Repository.class))));
      }
    }
  }

  private static Map<String, String> serve(Repository repository) {
    var served = new TreeMap<String, String>();
    for (long id = 1; id <= 3; id++) {
      served.put("user " + id, repository.user(id));
    }
    for (String item : List.of("a", "b", "Green tea")) {
      served.put("stock of " + item, repository.stock(1, item));
    }
    for (UUID id : ORDERS) {
      served.put("order " + id, repository.order(id));
    }
    return served;
  }
}
