package binsweep.spring;

import binsweep.Settings;
import java.util.Set;
import org.springframework.boot.context.properties.ConfigurationProperties;

/** The application's properties under {@code binsweep}. */
@ConfigurationProperties(prefix = "binsweep", ignoreUnknownFields = false)
final class BinsweepProperties extends Settings {
  /** The caches that the daemon's rules cover. Others, such as sessions, are left alone. */
  private Set<String> caches = Set.of();

  public Set<String> getCaches() {
    return caches;
  }

  public void setCaches(Set<String> caches) {
    this.caches = caches;
  }
}
