<?php

declare(strict_types=1);

namespace Binsweep\Laravel;

use Illuminate\Cache\Repository as LaravelRepository;
use Illuminate\Cache\TaggedCache;

/** What the `Cache` facade calls. Its store is the wrapped one itself, so locks and the like are untouched. */
final class Repository extends LaravelRepository
{
    use FillsUnderClaims;

    /** @internal */
    public function __construct(LaravelRepository $wrapped, Adapter $adapter)
    {
        parent::__construct($wrapped->getStore());
        self::copySettings($wrapped, $this);
        $this->adapter = $adapter;
    }

    /**
     * It waits for no other reader, since two with half of the keys each would both wait.
     *
     * @param array<mixed> $keys Either keys, or keys with their defaults.
     * @return array<mixed>
     */
    public function many(array $keys): array
    {
        $names = array_map(
            static fn (int|string $index, mixed $key): string => is_string($index) ? $index : self::name($key),
            array_keys($keys),
            $keys,
        );
        $values = parent::many($names);
        $missing = array_keys($values, null, true);
        foreach ($missing as $key) {
            $this->claim($key, waits: false);
        }
        foreach ($missing as $key) {
            $values[$key] = is_string($key) ? value($keys[$key] ?? null) : null;
        }
        return $values;
    }

    /** @param array<mixed> $values */
    public function putMany(array $values, mixed $ttl = null): bool
    {
        $isFill = fn (int|string $key): bool => $this->pending($key) !== null;
        $fills = array_filter($values, $isFill, ARRAY_FILTER_USE_KEY);
        $others = array_diff_key($values, $fills);
        $areStored = ($fills !== [] && $others === []) || $this->bare()->putMany($others, $ttl);
        foreach ($fills as $key => $value) {
            $areStored = $this->put((string) $key, $value, $ttl) && $areStored;
        }
        return $areStored;
    }

    public function tags(mixed $names): TaggedCache
    {
        $tagged = parent::tags(is_array($names) ? $names : func_get_args());
        foreach ($tagged->getTags()->getNames() as $name) {
            if ($this->adapter->coverage->hasTag(self::name($name))) {
                return new TaggedRepository($tagged, $this->adapter);
            }
        }
        return $tagged;
    }

    /** Call it after a commit, to read that write at once. Returns false if no mark could be set. */
    public function written(mixed $key): bool
    {
        $isMarked = $this->adapter->fills->mark(WholeKey::of($this->store, self::name($key)));
        // The next miss must ask for the mark.
        $this->giveBack($key);
        $this->forget($key);
        return $isMarked;
    }

    private function covers(string $key): bool
    {
        return $this->adapter->coverage->hasKey($key);
    }

    private function bare(): LaravelRepository
    {
        $bare = new LaravelRepository($this->store);
        self::copySettings($this, $bare);
        return $bare;
    }

    private function target(): LaravelRepository
    {
        return $this->bare();
    }

    /** @return list<string> */
    private function tagKeys(): array
    {
        return [];
    }

    private function joinTags(string $itemKey): void
    {
    }
}
