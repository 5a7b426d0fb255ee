<?php

declare(strict_types=1);

namespace Binsweep;

/**
 * Stops the calls to a store that keeps failing, but for one in each second.
 *
 * A PHP request starts with no memory of the last one, so the count is in a file, which exists only
 * while the store fails. The file has no lock, since a race costs only one more call to the store.
 *
 * @internal
 */
final class Breaker
{
    private const FAILURES_BEFORE_REST = 3;
    private const REST = 1.0;
    private const FILE = 'failures';

    private int $failures = 0;
    private float $restsUntil = 0.0;
    /** Whether the two fields above are a copy of the file, and not all that there is. */
    private bool $isShared = false;

    public function __construct(private readonly SharedFolder $folder, private readonly float $timeout)
    {
    }

    public function allowsCall(): bool
    {
        $this->read();
        if ($this->failures < self::FAILURES_BEFORE_REST) {
            return true;
        }
        $left = $this->restsUntil - microtime(true);
        // A longer rest means that the clock has been set back.
        if ($left > 0 && $left <= $this->timeout + 2 * self::REST) {
            return false;
        }
        // This call tries the store, and the others do not wait with it.
        $this->write($this->timeout + self::REST);
        return true;
    }

    /** Returns the number of failures in a row. */
    public function noteFailure(): int
    {
        $this->read();
        $this->failures++;
        $this->write(self::REST);
        return $this->failures;
    }

    public function noteSuccess(): void
    {
        if ($this->failures > 0) {
            $this->failures = 0;
            $this->folder->remove(self::FILE);
        }
    }

    private function read(): void
    {
        $text = $this->folder->read(self::FILE);
        if ($text !== null || $this->isShared) {
            $fields = explode(' ', $text ?? '');
            $this->failures = (int) $fields[0];
            $this->restsUntil = (float) ($fields[1] ?? 0);
            $this->isShared = true;
        }
    }

    private function write(float $rest): void
    {
        $this->restsUntil = microtime(true) + $rest;
        $file = $this->folder->open(self::FILE);
        // Its length is fixed, so that it replaces the old text in one step.
        $text = sprintf('%020d %020.3F', $this->failures, $this->restsUntil);
        $this->isShared = $file !== null && @fwrite($file, $text) === strlen($text);
    }
}
