package binsweep;

/** The database server that a load should read. */
public enum Source {
  PRIMARY,
  REPLICA
}
