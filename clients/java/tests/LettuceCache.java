package binsweep.tests;

import binsweep.Cache;
import io.lettuce.core.SetArgs;
import io.lettuce.core.api.sync.RedisCommands;
import java.time.Duration;

/** A cache client, as an application would give it to {@code getOrLoad}. */
public class LettuceCache implements Cache<String> {
  private final RedisCommands<String, String> redis;

  public LettuceCache(RedisCommands<String, String> redis) {
    this.redis = redis;
  }

  @Override
  public String get(String key) {
    return redis.get(key);
  }

  @Override
  public void set(String key, String value, Duration ttl) {
    redis.set(key, value, ttl == null ? new SetArgs() : SetArgs.Builder.px(ttl));
  }

  @Override
  public void delete(String key) {
    redis.del(key);
  }
}
