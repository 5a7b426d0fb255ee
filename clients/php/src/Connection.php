<?php

declare(strict_types=1);

namespace Binsweep;

/**
 * A connection to the store. Under a web server it outlives the request, for the worker's next one.
 *
 * @internal
 */
final class Connection
{
    private const LONGEST_LINE = 1024;

    /** @var resource */
    private readonly mixed $socket;
    private readonly int $process;

    public function __construct(private readonly Settings $settings)
    {
        $this->process = (int) getmypid();
        // PHP ignores the path, but for telling one persistent socket from another.
        $address = "tcp://$settings->store/binsweep/$this->process/" . md5("$settings->username $settings->password");
        $flags = STREAM_CLIENT_CONNECT | (PHP_SAPI === 'cli' ? 0 : STREAM_CLIENT_PERSISTENT);
        $context = stream_context_create(['socket' => ['tcp_nodelay' => true]]);
        $this->socket = @stream_socket_client($address, $code, $reason, $settings->timeout, $flags, $context)
            ?: throw new StoreException("it cannot be reached: $reason");
        if (ftell($this->socket) === 0) {
            $this->greet();
        }
    }

    /** A forked process must not share its parent's socket, and the store hangs up on an idle one. */
    public function isUsable(): bool
    {
        return $this->process === getmypid() && is_resource($this->socket) && !feof($this->socket);
    }

    /**
     * Returns one line for each request. Any failure closes the connection.
     *
     * A web request that died in mid-call has left its replies on the socket. So each call starts
     * with a question whose answer repeats a random word.
     *
     * @param list<string> $requests
     * @return list<string>
     */
    public function ask(array $requests): array
    {
        $word = bin2hex(random_bytes(8));
        $this->send(["mg binsweep:protocol O$word", ...$requests]);
        $first = $this->receive();
        if ($first !== "HD O$word") {
            $this->fail(match (explode(' ', $first)[0]) {
                'CLIENT_ERROR' => 'it wants a login: set username and password',
                'EN', 'ERROR' => "it has no claims: point at binsweep's store, or upgrade binsweep",
                default => 'its reply is not to this request',
            });
        }
        return array_map(fn (): string => $this->receive(), $requests);
    }

    /** Logs in, and makes sure that this store voids claims before it is sent one. */
    private function greet(): void
    {
        if ($this->settings->username !== null) {
            $login = "{$this->settings->username} {$this->settings->password}";
            $this->send(['set login 0 -1 ' . strlen($login), $login]);
            if ($this->receive() !== 'STORED') {
                $this->fail('it refuses the login: check username and password');
            }
        }
        $this->ask([]);
    }

    /** @param list<string> $lines */
    private function send(array $lines): void
    {
        $timeout = $this->settings->timeout;
        stream_set_timeout($this->socket, (int) $timeout, (int) (fmod($timeout, 1) * 1e6));
        $bytes = implode("\r\n", $lines) . "\r\n";
        if (@fwrite($this->socket, $bytes) !== strlen($bytes)) {
            $this->fail('it takes no more requests');
        }
    }

    private function receive(): string
    {
        $line = (string) @fgets($this->socket, self::LONGEST_LINE);
        if (!str_ends_with($line, "\r\n")) {
            $isLate = stream_get_meta_data($this->socket)['timed_out'];
            $this->fail($isLate ? 'it does not answer in time' : 'it has closed the connection');
        }
        return substr($line, 0, -2);
    }

    private function fail(string $reason): never
    {
        fclose($this->socket);
        throw new StoreException($reason);
    }
}
