<?php

declare(strict_types=1);

namespace Binsweep;

use Closure;
use Exception;
use Throwable;

/**
 * The life of a miss: claim and ask, load, fill, and confirm. `docs/claims.md` has the reasons.
 *
 * @internal
 */
final class Fills
{
    private const FIRST_PAUSE_MICROS = 2_000;
    private const LONGEST_PAUSE_MICROS = 50_000;
    /** A key that this many holders have left empty may have no row, and its readers must not queue up. */
    private const MAX_RIVALS = 2;

    private readonly Closure $warn;
    private readonly Store $store;
    private readonly SharedFolder $folder;

    public function __construct(private readonly Settings $settings, Closure $warn)
    {
        $this->warn = static function (string $text) use ($warn): void {
            try {
                $warn($text);
            } catch (Throwable) {
                // A log that cannot be written must not turn the store's failure into the request's.
                error_log($text);
            }
        };
        $this->folder = new SharedFolder($settings, $this->warn);
        $this->store = new Store($settings, new Breaker($this->folder, $settings->timeout), $this->warn);
    }

    /**
     * Follows a miss. Returns null if another reader fills the key meanwhile.
     *
     * @param Closure $look Reads the cache again, and returns whether the key is there.
     * @param list<string> $dependsOn
     * @param array{string, string}|null $bloom
     */
    public function begin(string $key, Closure $look, array $dependsOn = [], ?array $bloom = null): ?Miss
    {
        $givesUp = hrtime(true) + $this->settings->maxWait * 1e9;
        $rivals = [];
        for ($pause = self::FIRST_PAUSE_MICROS;; $pause = min(2 * $pause, self::LONGEST_PAUSE_MICROS)) {
            $miss = $this->claim($key, $dependsOn, $bloom);
            $waits = false;
            if ($miss->rival !== null && !$miss->isAbsent) {
                $rivals[$miss->rival] = true;
                $waits = count($rivals) <= self::MAX_RIVALS && hrtime(true) < $givesUp;
            }
            if ($waits) {
                usleep($pause);
            }
            try {
                // The last holder may have filled the key just before this claim.
                $isFilled = ($waits || $miss->token !== null) && $look();
            } catch (Throwable $error) {
                $this->giveBack($miss);
                throw $error;
            }
            if ($isFilled) {
                $this->giveBack($miss);
                return null;
            }
            if (!$waits) {
                return $miss;
            }
        }
    }

    /**
     * Tries for the claim and asks for the marks, in one round trip.
     *
     * @param list<string> $dependsOn
     * @param array{string, string}|null $bloom
     */
    public function claim(string $key, array $dependsOn = [], ?array $bloom = null): Miss
    {
        $ttl = $this->settings->claimTtl;
        $miss = $this->unclaimed($key);
        $value = self::spell($key) === $key ? '1' : $key;
        $replies = $this->store->ask([
            sprintf("ms %s %d ME T%d c\r\n%s", $miss->claim, strlen($value), $ttl, $value),
            "mg $miss->claim t c",
            $bloom === null ? 'mn' : 'mg absent:' . self::spell($bloom[0]) . ':' . self::spell($bloom[1]),
            ...array_map(static fn (string $each): string => 'mg mark:' . self::spell($each), [$key, ...$dependsOn]),
        ]);
        if ($replies === null) {
            return $miss;
        }
        [$claimed, $held, $absent] = $replies;
        if (array_diff(array_slice($replies, 3), ['EN']) === []) {
            $miss->source = Source::Replica;
            $miss->isAbsent = $absent === 'HD';
        }
        if (preg_match('/^HD c(\d+)\z/', $claimed, $parts)) {
            $miss->token = $parts[1];
        } elseif (str_starts_with($claimed, 'NS')) {
            $miss->mayFill = false;
            if (!preg_match('/^HD t(\d+) c(\d+)\z/', $held, $parts)) {
                // The holder has finished between the two requests.
                $miss->rival = '';
            } elseif ($ttl - (int) $parts[1] < $this->settings->maxWait) {
                // A holder that has died must not make every reader wait until its claim ends.
                $miss->rival = $parts[2];
            }
        }
        return $miss;
    }

    /** A miss about which the store has not been asked. */
    public function unclaimed(string $key): Miss
    {
        return new Miss('binsweep:claim:' . self::spell($key), $this->settings->claimTtl);
    }

    /**
     * Past the cap on the primary, a load reads a replica, and what it finds is not cached.
     *
     * @param PrimarySlot|null $shared The slot of another load that never runs at the same time.
     */
    public function admit(Miss $miss, ?PrimarySlot $shared = null): void
    {
        if ($miss->source === Source::Replica) {
            return;
        }
        $miss->slot = $shared ?? PrimarySlot::take($this->folder, $this->settings->maxPrimaryReads);
        if ($miss->slot === null) {
            $miss->source = Source::Replica;
            $miss->mayFill = false;
        }
    }

    /**
     * Ends the miss, and caches the loaded value if that is safe. Returns whether it has.
     *
     * @param Closure $put Is given the TTL to use, and returns whether the cache has stored the value.
     */
    public function fill(Miss $miss, ?int $ttl, Closure $put, Closure $delete): bool
    {
        if (!$miss->mayFill || !$miss->isOpen()) {
            $this->giveBack($miss);
            return false;
        }
        $isStored = false;
        try {
            $isStored = $put($miss->token === null ? min($ttl ?? PHP_INT_MAX, $this->settings->unclaimedTtl) : $ttl);
        } finally {
            if (!$isStored) {
                $this->abandon($miss);
            }
        }
        if (!$isStored || $this->giveBack($miss)) {
            return $isStored;
        }
        try {
            $delete();
        } catch (Exception $error) {
            ($this->warn)("binsweep: a value that may be old is left to the last delete: {$error->getMessage()}");
        }
        return false;
    }

    /** Ends the miss, if it has not ended. Returns false if there was a claim, and that may be void. */
    public function giveBack(Miss $miss): bool
    {
        $wasOver = $miss->isOver;
        $miss->end();
        return $miss->token === null || (!$wasOver && $this->store->ask(["md $miss->claim C$miss->token"]) === ['HD']);
    }

    /** Sends the next loads to the primary, and voids the claim of one that is under way. */
    public function mark(string $key): bool
    {
        $name = self::spell($key);
        $replies = $this->store->ask(["ms mark:$name 1 T{$this->settings->markTtl}\r\n1", "md binsweep:claim:$name"]);
        return $replies !== null && $replies[0] === 'HD';
    }

    /** Ends a miss whose value may yet land. Given no token, the store remembers the claim as a void one. */
    private function abandon(Miss $miss): void
    {
        $miss->end();
        if ($miss->token !== null) {
            $this->store->ask(["md $miss->claim"]);
        }
    }

    /** A key or a value, as it goes into a store key. */
    private static function spell(string $text): string
    {
        return preg_match('/^[!-~]{0,200}\z/', $text) ? $text : 'sha256:' . hash('sha256', $text);
    }
}
