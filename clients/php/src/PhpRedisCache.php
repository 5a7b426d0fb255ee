<?php

declare(strict_types=1);

namespace Binsweep;

use InvalidArgumentException;
use Redis;
use RedisCluster;

/** A client of the phpredis extension. Values are strings, unless that client has a serializer. */
final class PhpRedisCache implements Cache
{
    public function __construct(private readonly Redis|RedisCluster $redis)
    {
        if ($redis->_prefix('') !== '') {
            throw new InvalidArgumentException('a claim needs the whole key: put the prefix there, not in OPT_PREFIX');
        }
    }

    public function get(string $key): mixed
    {
        $value = $this->redis->get($key);
        return $value === false ? null : $value;
    }

    public function set(string $key, mixed $value, ?int $ttl): bool
    {
        return (bool) ($ttl === null ? $this->redis->set($key, $value) : $this->redis->setex($key, $ttl, $value));
    }

    public function delete(string $key): void
    {
        $this->redis->del($key);
    }
}
