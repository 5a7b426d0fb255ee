<?php

declare(strict_types=1);

namespace Binsweep;

use Closure;

/**
 * The files through which one user's processes on a host share what they know of one store.
 *
 * APCu would not reach queue workers, nor free what a killed process held.
 *
 * @internal
 */
final class SharedFolder
{
    private const TYPE_AND_OTHERS_RIGHTS = 0o170077;
    private const PRIVATE_FOLDER = 0o040000;

    private readonly int $user;
    private readonly string $path;
    private bool $hasWarned = false;

    public function __construct(Settings $settings, private readonly Closure $warn)
    {
        $this->user = function_exists('posix_geteuid') ? posix_geteuid() : self::ownerOfNewFiles();
        $name = "binsweep-$this->user-" . md5("$settings->store $settings->username");
        $this->path = ($settings->directory ?? sys_get_temp_dir()) . "/$name";
    }

    public function read(string $name): ?string
    {
        $path = "$this->path/$name";
        clearstatcache();
        return @is_file($path) && $this->isPrivate() ? (string) @file_get_contents($path) : null;
    }

    /**
     * Opens a file for writing without emptying it, and creates whatever is missing.
     *
     * @return resource|null
     */
    public function open(string $name): mixed
    {
        if (!$this->isPrivate()) {
            @mkdir($this->path, 0o700);
        }
        $file = $this->isPrivate() ? @fopen("$this->path/$name", 'ce') : false;
        if ($file === false && !$this->hasWarned) {
            $this->hasWarned = true;
            ($this->warn)("binsweep: $this->path cannot be made a private folder, so reads of the primary have no cap, "
                . 'and each request waits for a store that hangs. Set directory to a folder that PHP may write to.');
        }
        return $file ?: null;
    }

    public function remove(string $name): void
    {
        if ($this->isPrivate()) {
            @unlink("$this->path/$name");
        }
    }

    /** Anyone may write to the system's temporary folder, and could have put a link there. */
    private function isPrivate(): bool
    {
        clearstatcache();
        $status = @lstat($this->path);
        return $status !== false && $status['uid'] === $this->user
            && ($status['mode'] & self::TYPE_AND_OTHERS_RIGHTS) === self::PRIVATE_FOLDER;
    }

    private static function ownerOfNewFiles(): int
    {
        $file = @tmpfile();
        return $file === false ? (int) getmyuid() : fstat($file)['uid'];
    }
}
