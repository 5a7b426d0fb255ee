<?php

declare(strict_types=1);

namespace Binsweep\Laravel;

use Binsweep\Fills;
use Binsweep\Miss;
use Illuminate\Cache\Repository as LaravelRepository;

/**
 * A miss, and where the `put` that follows it must go.
 *
 * @internal
 */
final class PendingFill
{
    /** Whether the application has put its value, which may have been refused. */
    public bool $wasPut = false;

    public function __construct(
        public readonly Fills $fills,
        public readonly Miss $miss,
        public readonly LaravelRepository $target,
    ) {
    }

    public function giveBack(): void
    {
        $this->fills->giveBack($this->miss);
    }
}
