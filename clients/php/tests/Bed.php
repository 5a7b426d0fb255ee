<?php

declare(strict_types=1);

namespace Binsweep\Tests;

use PHPUnit\Framework\TestCase;
use Redis;

/** What each test starts with. `tests/clients` runs them beside a real daemon. */
abstract class Bed extends TestCase
{
    protected Redis $redis;
    /** A key of this test's own. */
    protected string $key;
    /** Settings whose limits a busy machine does not reach, and whose folder no other test has. */
    protected array $options;

    protected function setUp(): void
    {
        $this->redis = connectToRedis(getenv('CACHE'));
        $this->key = 'k:' . bin2hex(random_bytes(8));
        $directory = sys_get_temp_dir() . "/$this->key";
        mkdir($directory);
        $this->options = [
            'store' => getenv('STORE'), 'username' => 'app', 'password' => 'pw',
            'timeout' => 10, 'directory' => $directory,
        ];
    }

    protected function tearDown(): void
    {
        exec('rm -r ' . escapeshellarg($this->options['directory']));
    }

    /** Sends one request on a connection of its own, and returns the reply up to `$end`. */
    protected function askStore(string $request, string $end = "\r\n"): string
    {
        $socket = stream_socket_client('tcp://' . getenv('STORE'));
        fwrite($socket, "set login 0 -1 6\r\napp pw\r\n$request\r\n");
        $this->assertSame("STORED\r\n", fgets($socket));
        return stream_get_line($socket, 0, $end);
    }

    protected function mark(string $key): void
    {
        $this->assertSame('HD', $this->askStore("ms mark:$key 1 T60\r\n1"));
    }

    protected function isClaimed(string $key): bool
    {
        return $this->askStore("mg binsweep:claim:$key") === 'HD';
    }

    protected function voidClaim(string $key): void
    {
        $this->assertSame('HD', $this->askStore("md binsweep:claim:$key"));
    }

    /** An address on which the test itself listens, and never answers. */
    protected function hangingStore(mixed &$listener): string
    {
        $listener = stream_socket_server('tcp://127.0.0.1:0');
        return stream_socket_get_name($listener, false);
    }
}
