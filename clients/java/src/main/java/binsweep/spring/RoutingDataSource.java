package binsweep.spring;

import java.lang.reflect.InvocationHandler;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Proxy;
import java.sql.Connection;
import java.sql.SQLException;
import java.sql.Statement;
import java.util.Objects;
import javax.sql.DataSource;
import org.springframework.jdbc.datasource.DelegatingDataSource;
import org.springframework.jdbc.datasource.LazyConnectionDataSourceProxy;

/**
 * Sends the load of a marked key to the primary, and tells each load which connections it has used.
 * A transaction gets its connection at its first statement, so it may begin before the miss.
 */
public final class RoutingDataSource extends LazyConnectionDataSourceProxy {
  /**
   * Wraps the data sources, which must agree on their default auto-commit and isolation.
   *
   * @param usual the application's own, which gets all other work and may choose a replica
   * @param primary the primary's pool
   */
  public RoutingDataSource(DataSource usual, DataSource primary) {
    super(new Router(usual, Objects.requireNonNull(primary)));
  }

  /** Wraps the data source of an application that reads no replica. */
  public RoutingDataSource(DataSource primary) {
    this(primary, primary);
  }

  private static final class Router extends DelegatingDataSource {
    private final DataSource primary;

    Router(DataSource usual, DataSource primary) {
      super(usual);
      this.primary = primary;
    }

    @Override
    public Connection getConnection() throws SQLException {
      return watch(choose().getConnection());
    }

    @Override
    public Connection getConnection(String username, String password) throws SQLException {
      return watch(choose().getConnection(username, password));
    }

    private DataSource choose() {
      return Loads.needPrimary() ? primary : obtainTargetDataSource();
    }

    private Connection watch(Connection connection) {
      long opened = Loads.tick();
      boolean isToPrimary = choose().equals(primary);
      InvocationHandler handler =
          (proxy, method, arguments) -> {
            if (method.getName().equals("equals")) {
              return proxy == arguments[0];
            }
            if (Statement.class.isAssignableFrom(method.getReturnType())) {
              for (Load load : Loads.all().toList()) {
                load.noteStatement(connection, opened, isToPrimary);
              }
            }
            try {
              return method.invoke(connection, arguments);
            } catch (InvocationTargetException error) {
              throw error.getCause();
            }
          };
      Class<?>[] types = {Connection.class};
      return (Connection) Proxy.newProxyInstance(Router.class.getClassLoader(), types, handler);
    }
  }
}
