<?php

declare(strict_types=1);

namespace Binsweep;

use Closure;

/**
 * Asks the daemon's store, and raises no error when that is away.
 *
 * @internal
 */
final class Store
{
    private ?Connection $idle = null;

    public function __construct(
        private readonly Settings $settings,
        private readonly Breaker $breaker,
        private readonly Closure $warn,
    ) {
    }

    /**
     * Returns one line for each request, in one round trip, or null if the store is away.
     *
     * @param list<string> $requests
     * @return list<string>|null
     */
    public function ask(array $requests): ?array
    {
        if (!$this->breaker->allowsCall()) {
            return null;
        }
        // While it is in use, a coroutine or a signal handler must not find it.
        $connection = $this->idle;
        $this->idle = null;
        try {
            if ($connection === null || !$connection->isUsable()) {
                $connection = new Connection($this->settings);
            }
            $replies = $connection->ask($requests);
        } catch (StoreException $error) {
            if ($this->breaker->noteFailure() === 1) {
                $effect = "the store at {$this->settings->store} is not used, so misses read the primary";
                ($this->warn)("binsweep: $effect: {$error->getMessage()}");
            }
            return null;
        }
        $this->breaker->noteSuccess();
        $this->idle = $connection;
        return $replies;
    }
}
