<?php

declare(strict_types=1);

namespace Binsweep;

/**
 * One of the places that a host has for loads from the primary.
 *
 * It is a lock on a file, so it is free again once nothing refers to this object, however the
 * request or the process ends.
 *
 * @internal
 */
final class PrimarySlot
{
    /** @param resource|null $lockedFile */
    private function __construct(public readonly mixed $lockedFile)
    {
    }

    /** Returns null if all are taken. Where files cannot be locked, there is no cap. */
    public static function take(SharedFolder $folder, int $slots): ?self
    {
        $first = mt_rand(0, $slots - 1);
        for ($tried = 0; $tried < $slots; $tried++) {
            $file = $folder->open('primary-' . ($first + $tried) % $slots);
            if ($file === null || flock($file, LOCK_EX | LOCK_NB, $isTaken) || !$isTaken) {
                return new self($file);
            }
        }
        return null;
    }
}
