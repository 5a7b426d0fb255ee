<?php

declare(strict_types=1);

namespace Binsweep\Laravel;

use Illuminate\Cache\MemcachedStore;
use Illuminate\Cache\RedisStore;
use Illuminate\Contracts\Cache\Store;
use Illuminate\Redis\Connections\PhpRedisConnection;
use InvalidArgumentException;
use Memcached;

/**
 * Spells a key as the cache server and binsweep see it: after the client's prefix and the store's.
 *
 * @internal
 */
final class WholeKey
{
    public static function supported(Store $store): RedisStore|MemcachedStore
    {
        if (!$store instanceof RedisStore && !$store instanceof MemcachedStore) {
            throw new InvalidArgumentException(
                "binsweep deletes keys from Redis and Memcached, so 'wraps' cannot name a " . $store::class . '.',
            );
        }
        return $store;
    }

    /** The prefixes are read each time, since an application with tenants changes them as it runs. */
    public static function of(Store $store, string $key): string
    {
        return self::clientPrefix(self::supported($store)) . $store->getPrefix() . $key;
    }

    private static function clientPrefix(RedisStore|MemcachedStore $store): string
    {
        if ($store instanceof MemcachedStore) {
            return (string) $store->getMemcached()->getOption(Memcached::OPT_PREFIX_KEY);
        }
        $connection = $store->connection();
        return $connection instanceof PhpRedisConnection
            ? $connection->client()->_prefix('')
            : (string) $connection->client()->getOptions()->prefix;
    }
}
