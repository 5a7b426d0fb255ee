<?php

declare(strict_types=1);

namespace Binsweep;

use Closure;
use InvalidArgumentException;

/** Reads through any cache client, and fills it under claims. */
final class Client
{
    private readonly Fills $fills;

    /** @param Closure|null $warn Is given the text of each warning. The default is PHP's error log. */
    public function __construct(Settings $settings = new Settings(), ?Closure $warn = null)
    {
        $this->fills = new Fills($settings, $warn ?? error_log(...));
    }

    /**
     * Returns the cached value, or else what the load returns.
     *
     * @param callable(Source): mixed $load Returns null if there is no such row.
     * @param array{mixed, int}|null $notFound The value that stands for no row, and its TTL.
     * @param array{string, string}|null $bloom A filter's name, and the value to ask it about.
     * @param list<string> $dependsOn Other keys whose marks send this load to the primary.
     */
    public function getOrLoad(
        Cache $cache,
        string $key,
        callable $load,
        ?int $ttl,
        float $jitter = 0.0,
        ?array $notFound = null,
        ?array $bloom = null,
        array $dependsOn = [],
    ): mixed {
        [$marker, $markerTtl] = $notFound ?? [null, null];
        if (min($ttl ?? 1, $markerTtl ?? 1) < 1 || $jitter < 0 || $jitter >= 1) {
            throw new InvalidArgumentException('a TTL must be null or above 0, and jitter at least 0 and below 1');
        }
        $value = null;
        $look = static function () use ($cache, $key, &$value): bool {
            $value = $cache->get($key);
            return $value !== null;
        };
        $miss = $look() ? null : $this->fills->begin($key, $look, $dependsOn, $bloom);
        if ($miss === null) {
            return $value === $marker ? null : $value;
        }
        try {
            if ($miss->isAbsent) {
                return null;
            }
            $this->fills->admit($miss);
            $value = $load($miss->source);
            [$entry, $seconds] = $value === null ? [$marker, $markerTtl] : [$value, $ttl];
            if ($entry !== null) {
                $this->fills->fill(
                    $miss,
                    $seconds === null ? null : $seconds - mt_rand(0, (int) ($seconds * $jitter)),
                    static fn (?int $allowed): bool => $cache->set($key, $entry, $allowed),
                    static function () use ($cache, $key): void {
                        $cache->delete($key);
                    },
                );
            }
            return $value;
        } finally {
            $this->fills->giveBack($miss);
        }
    }

    /** Call it after a commit, to read that write at once. Returns false if no mark could be set. */
    public function written(Cache $cache, string $key): bool
    {
        $isMarked = $this->fills->mark($key);
        $cache->delete($key);
        return $isMarked;
    }
}
