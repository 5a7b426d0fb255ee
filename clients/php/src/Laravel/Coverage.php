<?php

declare(strict_types=1);

namespace Binsweep\Laravel;

use InvalidArgumentException;

/**
 * The keys and tags that binsweep's rules cover. Any other entry may be a session or a lock, which
 * must never be dropped or get a short TTL.
 *
 * @internal
 */
final class Coverage
{
    private readonly string $keys;
    private readonly string $tags;

    /** Each argument is a list of globs, straight from the application's settings. */
    public function __construct(mixed $keys, mixed $tags)
    {
        if (!is_array($keys) || !is_array($tags) || [...$keys, ...$tags] === []) {
            throw new InvalidArgumentException(
                "A binsweep store needs 'keys' or 'tags': a list of what your rules cover, such as ['product:*'].",
            );
        }
        $this->keys = self::pattern($keys);
        $this->tags = self::pattern($tags);
    }

    public function hasKey(string $key): bool
    {
        return preg_match($this->keys, $key) !== 0;
    }

    public function hasTag(string $name): bool
    {
        return preg_match($this->tags, $name) !== 0;
    }

    /**
     * Laravel's `Str::is` would pass over a key that is not UTF-8 or, in Laravel 8, has a line break.
     *
     * @param list<string> $globs
     */
    private static function pattern(array $globs): string
    {
        $quoted = implode('|', array_map(static fn (string $glob): string => preg_quote($glob, '/'), $globs));
        return $globs === [] ? '/(*FAIL)/' : '/^(?:' . str_replace('\*', '.*', $quoted) . ')\z/s';
    }
}
