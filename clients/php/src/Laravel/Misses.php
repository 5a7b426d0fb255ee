<?php

declare(strict_types=1);

namespace Binsweep\Laravel;

use Binsweep\Source;

/** The misses of a request or a job, which join each `get` to the `put` after it and steer the reads between. */
final class Misses
{
    /** In a long command nothing ends a miss that is never filled. Past this many, expired ones make way. */
    private const MAX_EXPIRED = 10_000;

    /** @var array<string, PendingFill> Oldest first. One that is over stays, so that its put does not pass for a write. */
    private array $all = [];
    /** @var array<int, PendingFill> Those that read the primary, oldest first. */
    private array $onPrimary = [];
    private bool $watchesShutdown = false;

    /** @internal */
    public function __construct(public readonly Databases $databases)
    {
    }

    /** Gives back every claim. A command that runs for long calls it after each piece of work. */
    public function end(): void
    {
        $this->giveBackAll();
        $this->all = [];
    }

    /** @internal */
    public function find(string $place): ?PendingFill
    {
        $pending = $this->all[$place] ?? null;
        return $pending !== null && $pending->wasPut && $pending->miss->hasExpired() ? null : $pending;
    }

    /** @internal */
    public function add(string $place, PendingFill $pending): void
    {
        unset($this->all[$place]);
        $this->all[$place] = $pending;
        while (count($this->all) > self::MAX_EXPIRED && reset($this->all)->miss->hasExpired()) {
            unset($this->all[key($this->all)]);
        }
        if (!$this->watchesShutdown) {
            // This runs after the terminating callbacks, and even after `exit` or a fatal error.
            register_shutdown_function($this->giveBackAll(...));
            $this->watchesShutdown = true;
        }
        $this->steerReads();
        // A process runs one query at a time, so its misses count once towards the cap.
        $pending->fills->admit($pending->miss, $this->oldestOnPrimary()?->miss->slot);
        if ($pending->miss->source === Source::Primary) {
            $this->onPrimary[] = $pending;
            $this->databases->readPrimary();
        }
    }

    /**
     * Sends reads back to the replicas once no load needs the primary.
     *
     * @internal
     */
    public function steerReads(): void
    {
        while (($oldest = $this->oldestOnPrimary()) !== null && !$oldest->miss->isOpen()) {
            $oldest->miss->end();
            unset($this->onPrimary[array_key_first($this->onPrimary)]);
        }
        if ($oldest === null) {
            $this->databases->readAsBefore();
        }
    }

    private function oldestOnPrimary(): ?PendingFill
    {
        return reset($this->onPrimary) ?: null;
    }

    private function giveBackAll(): void
    {
        foreach ([...$this->all, ...$this->onPrimary] as $pending) {
            $pending->giveBack();
        }
        $this->steerReads();
    }
}
