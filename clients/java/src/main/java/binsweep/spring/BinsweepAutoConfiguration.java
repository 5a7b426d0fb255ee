package binsweep.spring;

import binsweep.Client;
import org.springframework.beans.factory.ListableBeanFactory;
import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionalOnMissingBean;
import org.springframework.boot.context.properties.EnableConfigurationProperties;
import org.springframework.boot.context.properties.bind.Bindable;
import org.springframework.boot.context.properties.bind.Binder;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Condition;
import org.springframework.context.annotation.ConditionContext;
import org.springframework.context.annotation.Conditional;
import org.springframework.core.type.AnnotatedTypeMetadata;

/** Has Spring Boot fill the caches that {@code binsweep.caches} lists under claims. */
@AutoConfiguration
@Conditional(BinsweepAutoConfiguration.IsWanted.class)
@EnableConfigurationProperties(BinsweepProperties.class)
public final class BinsweepAutoConfiguration {
  BinsweepAutoConfiguration() {}

  @Bean
  @ConditionalOnMissingBean
  Client binsweepClient(BinsweepProperties properties) {
    return new Client(properties);
  }

  @Bean
  static CachePostProcessor binsweepCachePostProcessor(ListableBeanFactory beans) {
    return new CachePostProcessor(beans);
  }

  /** An empty list turns the adapter off. A store with no list turns it on, to report that. */
  static final class IsWanted implements Condition {
    @Override
    public boolean matches(ConditionContext context, AnnotatedTypeMetadata metadata) {
      return Binder.get(context.getEnvironment())
          .bind("binsweep.caches", Bindable.listOf(String.class))
          .map(caches -> !caches.isEmpty())
          .orElse(context.getEnvironment().containsProperty("binsweep.store"));
    }
  }
}
