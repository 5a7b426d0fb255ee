<?php

// Does reads for the conformance suite, whose protocol is at the top of `clients/conformance.toml`.
// Each read gets a process that knows nothing of the earlier ones, as a web request does.
//
// Usage: agent.php plain|laravel|laravel-get-and-put SETTINGS

declare(strict_types=1);

namespace Binsweep\Tests;

use Binsweep\Cache as AnyCache;
use Binsweep\Client;
use Binsweep\PhpRedisCache;
use Binsweep\Settings;
use Binsweep\Source;
use Closure;
use DomainException;
use Illuminate\Cache\Events\KeyWritten;
use Illuminate\Support\Facades\Cache;
use Illuminate\Support\Facades\DB;
use Illuminate\Support\Facades\Event;
use PDO;

require __DIR__ . '/bootstrap.php';

/** The runner does the queries, so a connection only has to say which server it is to. */
final class NamedConnection extends PDO
{
    public function __construct(public readonly string $source)
    {
    }
}

/** @param array<string, mixed> $given */
function readPlainly(array $given, string $key, Closure $load, Closure $filled): string
{
    $cache = new class (new PhpRedisCache(connectToRedis($given['cache'])), $filled) implements AnyCache {
        public function __construct(private AnyCache $inner, private Closure $filled)
        {
        }

        public function get(string $key): mixed
        {
            return $this->inner->get($key);
        }

        public function set(string $key, mixed $value, ?int $ttl): bool
        {
            return tap($this->inner->set($key, $value, $ttl), $this->filled);
        }

        public function delete(string $key): void
        {
            $this->inner->delete($key);
        }
    };
    $client = new Client(new Settings(
        store: $given['store'],
        timeout: $given['timeout'],
        claimTtl: $given['claim_ttl'],
        maxWait: $given['max_wait'],
        unclaimedTtl: $given['unclaimed_ttl'],
    ));
    return $client->getOrLoad($cache, $given['prefix'] . $key, fn (Source $it) => $load($it->value), $given['ttl']);
}

function readWithLaravel(string $flavour, int $ttl, string $key, Closure $load, Closure $filled): string
{
    Event::listen(KeyWritten::class, $filled);
    $query = fn (): string => $load(DB::connection()->getReadPdo()->source);
    if ($flavour === 'laravel') {
        return Cache::remember($key, $ttl, $query);
    }
    $value = Cache::get($key);
    if ($value === null) {
        Cache::put($key, $value = $query(), $ttl);
    }
    return $value;
}

/**
 * @param resource $runner
 * @param resource $answers
 */
function serve(Closure $read, int $number, string $key, mixed $runner, mixed $answers): never
{
    $send = fn (array $message): int => fwrite($runner, json_encode($message) . "\n");
    $dies = false;
    $load = function (string $source) use ($send, $number, $answers, &$dies): string {
        $send(['load' => $number, 'source' => $source]);
        $answer = json_decode(fgets($answers) ?: exit, true);
        $dies = $answer['dies'] ?? false;
        return $answer['value'] ?? throw new DomainException();
    };
    $filled = function () use (&$dies): void {
        if ($dies) {
            posix_kill(posix_getppid(), SIGKILL);
            posix_kill(posix_getpid(), SIGKILL);
        }
    };
    try {
        $value = $read($key, $load, $filled);
    } catch (DomainException) {
        $value = null;
    }
    // The result comes last, once the request has given its claims back.
    register_shutdown_function($send, ['result' => $number, 'value' => $value]);
    exit;
}

[, $flavour, $json] = $argv;
$given = json_decode($json, true);
if ($flavour === 'plain') {
    $read = fn (mixed ...$arguments): string => readPlainly($given, ...$arguments);
} else {
    $app = bootLaravel($given['cache'], primaryPort: 1, replicaPort: 2, settings: [
        'database.redis.options.prefix' => $given['prefix'],
        'cache.stores.binsweep.keys' => ['t:*'],
        'cache.stores.binsweep.options' => array_diff_key($given, array_flip(['runner', 'cache', 'prefix', 'ttl'])),
    ]);
    $app->instance('db.connector.mysql', new class {
        /** @param array<string, mixed> $config */
        public function connect(array $config): PDO
        {
            return new NamedConnection($config['port'] === 1 ? 'primary' : 'replica');
        }
    });
    $read = fn (mixed ...$arguments): string => readWithLaravel($flavour, $given['ttl'], ...$arguments);
}

ini_set('default_socket_timeout', '-1');
pcntl_signal(SIGCHLD, SIG_IGN);
$context = stream_context_create(['socket' => ['tcp_nodelay' => true]]);
$runner = stream_socket_client("tcp://{$given['runner']}", context: $context);
$readers = [];
while ($line = fgets($runner)) {
    $message = json_decode($line, true);
    if (isset($message['loaded'])) {
        fwrite($readers[$message['loaded']], $line);
        unset($readers[$message['loaded']]);
        continue;
    }
    [$readers[$message['read']], $answers] = stream_socket_pair(STREAM_PF_UNIX, STREAM_SOCK_STREAM, 0);
    if (pcntl_fork() === 0) {
        $readers = [];
        serve($read, $message['read'], $message['key'], $runner, $answers);
    }
}
