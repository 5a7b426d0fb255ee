<?php

declare(strict_types=1);

namespace Binsweep\Laravel;

use Illuminate\Cache\Repository as LaravelRepository;
use Illuminate\Cache\TaggedCache;

/**
 * The entries under a tag that a rule covers. Laravel has two kinds of tag:
 *
 * - A random id, whose digest is in each entry's key. The rule deletes the id.
 * - On Redis from Laravel 10 on, a sorted set of the entries. The rule deletes the members.
 *
 * In both, binsweep marks the tag's own key and not the entry's.
 */
final class TaggedRepository extends TaggedCache
{
    use FillsUnderClaims;

    /** @internal */
    public function __construct(private readonly TaggedCache $wrapped, Adapter $adapter)
    {
        parent::__construct($wrapped->getStore(), $wrapped->getTags());
        self::copySettings($wrapped, $this);
        $this->adapter = $adapter;
    }

    public function increment(mixed $key, mixed $value = 1): mixed
    {
        return $this->wrapped->increment($key, $value);
    }

    public function decrement(mixed $key, mixed $value = 1): mixed
    {
        return $this->wrapped->decrement($key, $value);
    }

    public function flush(): bool
    {
        return $this->wrapped->flush();
    }

    /** Macros run here, and what only the wrapped class has, such as `flushStale`, runs there. */
    public function __call(mixed $method, mixed $parameters): mixed
    {
        return self::hasMacro($method) ? parent::__call($method, $parameters) : $this->wrapped->$method(...$parameters);
    }

    private function covers(string $key): bool
    {
        return true;
    }

    private function bare(): LaravelRepository
    {
        return $this->wrapped;
    }

    /** Laravel reads the ids again for a `put`, and so would file an old value under a tag's new id. */
    private function target(): LaravelRepository
    {
        if ($this->tagsAreSets()) {
            return $this->wrapped;
        }
        $pinned = clone $this->wrapped;
        $pinned->tags = new PinnedTagSet($this->store, $this->tags);
        return $pinned;
    }

    /** @return list<string> */
    private function tagKeys(): array
    {
        return array_values(array_map($this->tags->tagKey(...), $this->tags->getNames()));
    }

    /** The member has no expiry until the fill gives it one, so that no pruning takes it during the load. */
    private function joinTags(string $itemKey): void
    {
        if ($this->tagsAreSets()) {
            $this->tags->addEntry($itemKey);
        }
    }

    private function tagsAreSets(): bool
    {
        return method_exists($this->tags, 'addEntry');
    }
}
