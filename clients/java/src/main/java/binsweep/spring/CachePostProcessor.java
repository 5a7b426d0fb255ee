package binsweep.spring;

import binsweep.Client;
import java.lang.reflect.Modifier;
import java.util.Collection;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.aopalliance.intercept.MethodInterceptor;
import org.springframework.aop.framework.ProxyFactory;
import org.springframework.beans.factory.ListableBeanFactory;
import org.springframework.beans.factory.SmartInitializingSingleton;
import org.springframework.beans.factory.config.BeanPostProcessor;
import org.springframework.cache.Cache;
import org.springframework.cache.CacheManager;
import org.springframework.cache.interceptor.BeanFactoryCacheOperationSourceAdvisor;
import org.springframework.cache.transaction.TransactionAwareCacheDecorator;
import org.springframework.core.PriorityOrdered;
import org.springframework.data.redis.cache.RedisCache;
import org.springframework.util.function.SingletonSupplier;

/** Has each cache manager hand out claimed caches, and puts a scope around each cached call. */
final class CachePostProcessor
    implements BeanPostProcessor, PriorityOrdered, SmartInitializingSingleton {
  private final ListableBeanFactory beans;
  private final SingletonSupplier<Set<String>> listed;
  private final Map<Cache, Cache> wrapped = new ConcurrentHashMap<>();
  private volatile boolean hasScopes;

  CachePostProcessor(ListableBeanFactory beans) {
    this.beans = beans;
    // A post-processor is made before properties can be bound.
    listed = SingletonSupplier.of(() -> beans.getBean(BinsweepProperties.class).getCaches());
  }

  /** Spring's advisor is made as soon as its proxy maker is there, so this must come first. */
  @Override
  public int getOrder() {
    return LOWEST_PRECEDENCE;
  }

  @Override
  public Object postProcessAfterInitialization(Object bean, String name) {
    if (bean instanceof BeanFactoryCacheOperationSourceAdvisor advisor
        && advisor.getAdvice() instanceof MethodInterceptor caching) {
      advisor.setAdvice(inScope(caching));
      hasScopes = true;
    }
    return bean instanceof CacheManager manager ? proxy(manager) : bean;
  }

  /** Stops an application that would run without the protection that it has asked for. */
  @Override
  public void afterSingletonsInstantiated() {
    require(
        !listed.obtain().isEmpty(),
        "List the caches that binsweep's rules cover, as in binsweep.caches=users,orders.");
    require(hasScopes, "binsweep needs @EnableCaching, in its default proxy mode.");
    Collection<CacheManager> managers = beans.getBeansOfType(CacheManager.class).values();
    for (String name : listed.obtain()) {
      require(
          managers.stream().anyMatch(manager -> manager.getCache(name) instanceof ClaimedCache),
          "binsweep.caches lists "
              + name
              + ", but no CacheManager bean has a Redis cache of that name. Correct the name, or"
              + " make the RedisCacheManager a bean.");
    }
  }

  private static MethodInterceptor inScope(MethodInterceptor caching) {
    return call -> {
      Loads.enterScope();
      try {
        return caching.invoke(call);
      } finally {
        Loads.leaveScope();
      }
    };
  }

  /** The proxy keeps the manager's class, by which the application may ask for it. */
  private Object proxy(CacheManager manager) {
    var factory = new ProxyFactory(manager);
    factory.setProxyTargetClass(!Modifier.isFinal(manager.getClass().getModifiers()));
    MethodInterceptor wrapCaches =
        call -> {
          Object result = call.proceed();
          return result instanceof Cache cache
                  && call.getMethod().getName().equals("getCache")
                  && listed.obtain().contains(cache.getName())
              ? wrap(cache)
              : result;
        };
    factory.addAdvice(wrapCaches);
    return factory.getProxy();
  }

  private Cache wrap(Cache cache) {
    Cache target =
        cache instanceof TransactionAwareCacheDecorator outer ? outer.getTargetCache() : cache;
    if (cache instanceof ClaimedCache || !(target instanceof RedisCache redis)) {
      return cache;
    }
    if (!wrapped.containsKey(cache)) {
      String refusal = "binsweep.caches lists " + cache.getName() + ", which ";
      require(
          redis.getClass() == RedisCache.class,
          refusal
              + "is a subclass of RedisCache, whose methods a fill would skip. Use a plain one.");
      require(
          !redis.getCacheConfiguration().isTimeToIdleEnabled(),
          refusal
              + "has time-to-idle. Turn that off, since it would keep an unclaimed fill alive.");
      wrapped.putIfAbsent(cache, new ClaimedCache(cache, redis, beans.getBean(Client.class)));
    }
    return wrapped.get(cache);
  }

  private static void require(boolean holds, String advice) {
    if (!holds) {
      throw new IllegalStateException(advice);
    }
  }
}
