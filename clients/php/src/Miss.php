<?php

declare(strict_types=1);

namespace Binsweep;

/**
 * One reader's load of one key.
 *
 * @internal
 */
final class Miss
{
    /** The rest of a claim's time is left for the fill to land. */
    private const SHARE_FOR_LOAD = 0.9;

    public Source $source = Source::Primary;
    /** The claim's token, if this reader has the claim. */
    public ?string $token = null;
    /** The token of another reader's claim, if that is young enough to wait for. */
    public ?string $rival = null;
    /** The load's place under the cap on the primary. */
    public ?PrimarySlot $slot = null;
    public bool $mayFill = true;
    /** A Bloom filter says that there is no such row. */
    public bool $isAbsent = false;
    public bool $isOver = false;
    private readonly float $loadEndsNanos;

    /** @param string $claim The claim's key in the store. */
    public function __construct(public readonly string $claim, int $claimTtl)
    {
        $this->loadEndsNanos = hrtime(true) + self::SHARE_FOR_LOAD * $claimTtl * 1e9;
    }

    public function hasExpired(): bool
    {
        return hrtime(true) >= $this->loadEndsNanos;
    }

    public function isOpen(): bool
    {
        return !$this->isOver && !$this->hasExpired();
    }

    public function end(): void
    {
        $this->isOver = true;
        $this->slot = null;
    }
}
