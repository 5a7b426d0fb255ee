<?php

declare(strict_types=1);

namespace Binsweep\Laravel;

use BackedEnum;
use Binsweep\Source;
use Closure;
use Illuminate\Cache\Repository as LaravelRepository;
use Throwable;
use UnitEnum;

/**
 * The reads and writes of a repository, tagged or not. A miss of a covered key takes a claim, and the
 * next write of that key is its fill. Parameters are `mixed` where Laravel's own have no type.
 *
 * @internal
 */
trait FillsUnderClaims
{
    private readonly Adapter $adapter;

    abstract private function covers(string $key): bool;

    /** A repository for the same entries that takes no claims. */
    abstract private function bare(): LaravelRepository;

    /** Where a fill must go, as of now. */
    abstract private function target(): LaravelRepository;

    /** @return list<string> The keys that stand for the entry's tags, without their prefix. */
    abstract private function tagKeys(): array;

    /** Lets binsweep find an entry through its tags while it is being loaded. */
    abstract private function joinTags(string $itemKey): void;

    public function get(mixed $key, mixed $default = null): mixed
    {
        if (is_array($key)) {
            return $this->many($key);
        }
        // The default may be a query, and so must come after the claim.
        return parent::get($key) ?? $this->claim($key, waits: true) ?? value($default);
    }

    public function remember(mixed $key, mixed $ttl, Closure $callback): mixed
    {
        return parent::remember($key, $ttl, fn (): mixed => $this->load($key, $callback));
    }

    public function rememberForever(mixed $key, Closure $callback): mixed
    {
        return parent::rememberForever($key, fn (): mixed => $this->load($key, $callback));
    }

    /** Laravel has this from version 11 on. Its refresh follows no miss, and needs a claim all the same. */
    public function flexible(
        mixed $key,
        mixed $ttl,
        mixed $callback,
        mixed $lock = null,
        mixed $alwaysDefer = false,
    ): mixed {
        return parent::flexible($key, $ttl, function () use ($key, $callback): mixed {
            $this->claim($key, waits: false);
            return $this->load($key, $callback);
        }, $lock, $alwaysDefer);
    }

    public function put(mixed $key, mixed $value, mixed $ttl = null): bool
    {
        return is_array($key) ? $this->putMany($key, $value) : $this->write('put', $key, $value, $ttl);
    }

    public function forever(mixed $key, mixed $value): bool
    {
        return $this->write('put', $key, $value, null);
    }

    public function add(mixed $key, mixed $value, mixed $ttl = null): bool
    {
        return $this->write('add', $key, $value, $ttl);
    }

    /** Follows a miss. Returns the value if it has waited, and another reader has filled the key. */
    private function claim(mixed $key, bool $waits): mixed
    {
        $place = $this->place($key);
        $misses = $this->adapter->misses;
        // A second miss keeps the first one's claim, since the load may have come between them.
        if ($place === null || $misses->find($place)?->miss->isOpen()) {
            return null;
        }
        $fills = $this->adapter->fills;
        $target = $this->target();
        $itemKey = $target->itemKey(self::name($key));
        $wholeKey = WholeKey::of($this->store, $itemKey);
        $dependsOn = array_map(fn (string $tagKey): string => WholeKey::of($this->store, $tagKey), $this->tagKeys());
        $value = null;
        $look = function () use ($itemKey, &$value): bool {
            $value = $this->store->get($itemKey);
            return $value !== null;
        };
        if ($misses->databases->areInTransaction()) {
            // The snapshot may be older than any claim. Laravel itself sends a transaction's reads to the primary.
            $miss = $fills->unclaimed($wholeKey);
            $miss->source = Source::Replica;
            $miss->mayFill = false;
        } else {
            $miss = $waits ? $fills->begin($wholeKey, $look, $dependsOn) : $fills->claim($wholeKey, $dependsOn);
        }
        if ($miss === null) {
            return $value;
        }
        $misses->add($place, new PendingFill($fills, $miss, $target));
        if ($miss->token !== null) {
            $this->joinTags($itemKey);
        }
        return null;
    }

    private function load(mixed $key, mixed $callback): mixed
    {
        try {
            return value($callback);
        } catch (Throwable $error) {
            $this->giveBack($key);
            throw $error;
        }
    }

    /** @param string $method Laravel's `put` or `add`. */
    private function write(string $method, mixed $key, mixed $value, mixed $ttl): bool
    {
        $pending = $this->pending($key);
        if ($pending === null) {
            return (bool) $this->bare()->$method($key, $value, $ttl);
        }
        $pending->wasPut = true;
        $seconds = $ttl === null ? null : $this->getSeconds($ttl);
        if ($pending->miss->isOver || $seconds === 0) {
            $this->giveBack($key);
            // It may be a newer value, or an old one that has been refused once already.
            if ($method === 'put') {
                $this->forget($key);
            }
            return false;
        }
        // The value may hold a transaction's own writes, which can yet be rolled back.
        if ($this->adapter->misses->databases->areInTransaction()) {
            $pending->miss->mayFill = false;
        }
        try {
            return $pending->fills->fill(
                $pending->miss,
                $seconds,
                static fn (?int $allowed): bool => (bool) $pending->target->$method($key, $value, $allowed),
                static fn (): mixed => $pending->target->forget($key),
            );
        } finally {
            $this->adapter->misses->steerReads();
        }
    }

    private function giveBack(mixed $key): void
    {
        $this->pending($key)?->giveBack();
        $this->adapter->misses->steerReads();
    }

    private function pending(mixed $key): ?PendingFill
    {
        $place = $this->place($key);
        return $place === null ? null : $this->adapter->misses->find($place);
    }

    /** Names an entry among the request's misses. Returns null if no rule covers it. */
    private function place(mixed $key): ?string
    {
        $name = self::name($key);
        return $this->covers($name)
            ? serialize([$this->adapter->wraps, WholeKey::of($this->store, $name), $this->tagKeys()])
            : null;
    }

    /** From Laravel 12 on, a key may be an enum. */
    private static function name(mixed $key): string
    {
        return (string) ($key instanceof BackedEnum ? $key->value : ($key instanceof UnitEnum ? $key->name : $key));
    }

    private static function copySettings(LaravelRepository $from, LaravelRepository $to): void
    {
        $to->events = $from->events;
        $to->default = $from->default;
        // From Laravel 11 on, this holds the store's name for its events.
        if (isset($from->config)) {
            $to->config = $from->config;
        }
    }
}
