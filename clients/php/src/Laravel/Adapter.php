<?php

declare(strict_types=1);

namespace Binsweep\Laravel;

use Binsweep\Fills;

/**
 * What one configured store shares with its tagged caches.
 *
 * @internal
 */
final class Adapter
{
    /** @param string $wraps The name of the wrapped store. */
    public function __construct(
        public readonly string $wraps,
        public readonly Coverage $coverage,
        public readonly Fills $fills,
        public readonly Misses $misses,
    ) {
    }
}
