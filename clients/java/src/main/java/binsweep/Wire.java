package binsweep;

import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static java.nio.charset.StandardCharsets.UTF_8;

import java.security.MessageDigest;
import java.security.NoSuchAlgorithmException;
import java.util.HexFormat;
import java.util.regex.Pattern;

/** Spells the parts of a request to the store, which is a string with one char for each byte. */
final class Wire {
  private static final Pattern PLAIN_NAME = Pattern.compile("[!-~]{0,200}");

  private Wire() {}

  /** Returns a key or a value as it goes into a store key. */
  static String name(byte[] text) {
    String raw = raw(text);
    if (PLAIN_NAME.matcher(raw).matches()) {
      return raw;
    }
    try {
      return "sha256:"
          + HexFormat.of().formatHex(MessageDigest.getInstance("SHA-256").digest(text));
    } catch (NoSuchAlgorithmException error) {
      throw new AssertionError("every Java has SHA-256", error);
    }
  }

  static String name(String text) {
    return name(text.getBytes(UTF_8));
  }

  /** Returns the bytes as they go into a request whose first line has their length. */
  static String raw(byte[] bytes) {
    return new String(bytes, ISO_8859_1);
  }
}
