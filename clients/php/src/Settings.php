<?php

declare(strict_types=1);

namespace Binsweep;

use InvalidArgumentException;
use SensitiveParameter;

/** What a client can be told. Times are in seconds, and the README describes each setting. */
final class Settings
{
    private const LONGEST_CLAIM = 600;

    public function __construct(
        public readonly string $store = '127.0.0.1:11311',
        public readonly ?string $username = null,
        #[SensitiveParameter] public readonly ?string $password = null,
        public readonly float $timeout = 0.25,
        public readonly int $claimTtl = 30,
        public readonly float $maxWait = 1.0,
        public readonly int $unclaimedTtl = 5,
        public readonly int $maxPrimaryReads = 32,
        public readonly int $markTtl = 10,
        public readonly ?string $directory = null,
    ) {
        if (!preg_match('~^[^/\s]+:(\d{1,5})\z~', $store, $parts) || (int) $parts[1] > 0xFFFF) {
            throw new InvalidArgumentException('store must be HOST:PORT, such as binsweep:11311');
        }
        if (($username === null) !== ($password === null)) {
            throw new InvalidArgumentException('username and password go together: set both, or neither');
        }
        foreach (compact('timeout', 'claimTtl', 'unclaimedTtl', 'maxPrimaryReads', 'markTtl') as $name => $value) {
            if ($value <= 0) {
                throw new InvalidArgumentException("$name must be above 0");
            }
        }
        if ($claimTtl > self::LONGEST_CLAIM) {
            throw new InvalidArgumentException('claimTtl must be at most ' . self::LONGEST_CLAIM);
        }
    }

    /** @return array<string, mixed> */
    public function __debugInfo(): array
    {
        return array_diff_key(get_object_vars($this), ['password' => null]);
    }
}
