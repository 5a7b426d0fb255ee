package binsweep;

/** Reads a value from the database. */
@FunctionalInterface
public interface Loader<V, E extends Exception> {
  /** Reads in a new snapshot, and returns null if there is no such row. */
  V load(Source source) throws E;
}
