<?php

declare(strict_types=1);

namespace Binsweep;

/** Any cache client. Each method is given the whole key, and must wait for the cache's reply. */
interface Cache
{
    /** Returns null for a miss. */
    public function get(string $key): mixed;

    /** Returns whether the cache has stored the value. A TTL of null means for ever. */
    public function set(string $key, mixed $value, ?int $ttl): bool;

    public function delete(string $key): void;
}
