package binsweep;

import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.net.InetSocketAddress;
import java.net.Socket;
import java.net.SocketTimeoutException;
import java.util.ArrayList;
import java.util.List;

/** A connection to the store, for one thread at a time. */
final class Connection {
  private static final int LONGEST_LINE = 1024;

  private final Settings settings;
  private final Socket socket = new Socket();
  private InputStream input;

  Connection(Settings settings) {
    this.settings = settings;
  }

  /** Returns one line for each request. The first call connects. After an error, close it. */
  List<String> exchange(List<String> requests) throws IOException {
    if (input == null) {
      connect();
    }
    long deadline = System.nanoTime() + settings.timeout.toNanos();
    send(String.join("\r\n", requests) + "\r\nmn");
    var replies = new ArrayList<String>();
    while (replies.size() < requests.size()) {
      replies.add(readLine(deadline));
    }
    // Without this check, a stray line would shift every later reply by one.
    if (!readLine(deadline).equals("MN")) {
      throw new IOException("its replies are out of step with the requests");
    }
    return replies;
  }

  void close() {
    try {
      socket.close();
    } catch (IOException error) {
      Client.LOG.log(System.Logger.Level.DEBUG, "a connection to the store did not close", error);
    }
  }

  private void connect() throws IOException {
    int timeout = (int) settings.timeout.toMillis();
    socket.connect(new InetSocketAddress(settings.host, settings.port), timeout);
    socket.setSoTimeout(timeout);
    socket.setTcpNoDelay(true);
    input = new BufferedInputStream(socket.getInputStream());
    if (settings.username != null) {
      String login = Wire.raw((settings.username + " " + settings.password).getBytes(UTF_8));
      if (!ask("set login 0 -1 " + login.length() + "\r\n" + login).equals("STORED")) {
        throw new IOException("it refuses the login: check username and password");
      }
    }
    String protocol = ask("mg binsweep:protocol");
    if (protocol.startsWith("CLIENT_ERROR")) {
      throw new IOException("it wants a login: set username and password");
    }
    if (!protocol.equals("HD")) {
      throw new IOException("it has no claims: point at binsweep's store, or upgrade binsweep");
    }
  }

  private String ask(String request) throws IOException {
    send(request);
    return readLine(System.nanoTime() + settings.timeout.toNanos());
  }

  private void send(String lines) throws IOException {
    socket.getOutputStream().write((lines + "\r\n").getBytes(ISO_8859_1));
  }

  private String readLine(long deadline) throws IOException {
    var line = new StringBuilder();
    for (int next = input.read(); next != '\n'; next = input.read()) {
      if (next < 0) {
        throw new IOException("it has closed the connection");
      }
      if (line.length() == LONGEST_LINE) {
        throw new IOException("its reply is too long: point at binsweep's store");
      }
      if (System.nanoTime() - deadline > 0) {
        throw new SocketTimeoutException("its reply has taken too long");
      }
      line.append((char) next);
    }
    return line.toString().stripTrailing();
  }
}
