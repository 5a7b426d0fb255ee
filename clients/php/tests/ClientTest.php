<?php

declare(strict_types=1);

namespace Binsweep\Tests;

use Binsweep\Cache;
use Binsweep\Client;
use Binsweep\PhpRedisCache;
use Binsweep\Settings;
use Binsweep\Source;
use Closure;
use InvalidArgumentException;
use Redis;
use RedisException;
use RuntimeException;

/** What the conformance suite leaves out of `getOrLoad`. */
final class ClientTest extends Bed
{
    private Cache $cache;
    private Client $client;
    private array $sources = [];
    private array $warnings = [];

    protected function setUp(): void
    {
        parent::setUp();
        $this->cache = new PhpRedisCache($this->redis);
        $this->client = $this->connect();
    }

    public function testNotFoundIsCachedOnlyOnRequest(): void
    {
        $this->assertSame([null, null], [$this->read(null), $this->cache->get($this->key)]);
        $this->assertFalse($this->isClaimed($this->key));
        $this->assertNull($this->read(null, notFound: ['-', 60]));
        $this->assertNull($this->read(null, notFound: ['-', 60]));
        $this->assertCount(2, $this->sources);
        $this->assertContains($this->redis->ttl($this->key), range(6, 60));
    }

    public function testJitterOnlyShortensATtl(): void
    {
        mt_srand(1);
        foreach (range(1, 40) as $number) {
            $this->read(key: "$this->key:$number", jitter: 0.5);
            $ttls[] = $this->redis->ttl("$this->key:$number");
        }
        $this->assertContains(min($ttls), range(450, 700));
        $this->assertContains(max($ttls), range(800, 1000));
    }

    public function testAWriterReadsThePrimaryAndSoDoesAKeyThatDependsOnItsKey(): void
    {
        $this->read();
        $this->assertTrue($this->client->written($this->cache, $this->key));
        $this->read();
        $this->read(key: "$this->key:list", dependsOn: ['other', $this->key]);
        $this->read(key: "$this->key:other", dependsOn: ['other']);
        $this->assertSame(['replica', 'primary', 'primary', 'replica'], $this->sources);
    }

    public function testAWriteVoidsTheLoadThatItOvertakes(): void
    {
        $this->assertSame('old', $this->read(fn () => $this->client->written($this->cache, $this->key) ? 'old' : ''));
        $this->assertNull($this->cache->get($this->key));
    }

    public function testAFilterSparesTheDatabaseUnlessTheKeyIsMarked(): void
    {
        $this->assertNull($this->read(bloom: ['users', '99'], notFound: ['-', 60]));
        $this->assertSame([[], null], [$this->sources, $this->cache->get($this->key)]);
        $this->assertFalse($this->isClaimed($this->key));
        $this->assertSame('v', $this->read(key: "$this->key:1", bloom: ['users', '1']));
        $this->mark($this->key);
        $this->assertSame('v', $this->read(bloom: ['users', '99']));
    }

    public function testAKeyWithAnyBytesIsClaimedUnderItsOwnName(): void
    {
        mt_srand(2);
        $pieces = ['a', ' ', "\n", "\r\n", "\0", "\xFF", '~', '%s', 'mn', str_repeat('x', 91)];
        foreach (range(1, 100) as $number) {
            $tail = array_map(fn () => $pieces[array_rand($pieces)], range(0, mt_rand(0, 2)));
            $key = "$this->key:$number" . implode($tail);
            $name = strlen($key) <= 200 && ctype_graph($key) ? $key : 'sha256:' . hash('sha256', $key);
            $this->read(fn () => $this->isClaimed($name) ? 'claimed' : 'free', key: $key);
            $this->assertSame('claimed', $this->cache->get($key), bin2hex($key));
        }
    }

    public function testAWrongLoginOrAnotherServerIsNamedAndNotTrusted(): void
    {
        $cases = [
            'refuses the login' => ['password' => 'wrong'],
            'wants a login' => ['username' => null, 'password' => null],
            'has no claims' => ['username' => null, 'password' => null, 'store' => getenv('MEMCACHED')],
        ];
        foreach ($cases as $phrase => $changes) {
            $this->read(client: $this->connect(...$changes), key: $this->key . $phrase);
            $this->assertStringContainsString($phrase, array_pop($this->warnings));
            $this->assertLessThanOrEqual(5, $this->redis->ttl($this->key . $phrase));
        }
        $this->assertSame(['primary', 'primary', 'primary'], $this->sources);
    }

    public function testALoggerThatFailsDoesNotFailTheRead(): void
    {
        $this->iniSet('error_log', $log = "{$this->options['directory']}/log");
        $settings = new Settings(...['password' => 'wrong'] + $this->options);
        $this->assertSame('v', $this->read(client: new Client($settings, fn () => throw new RuntimeException())));
        $this->assertStringContainsString('refuses the login', file_get_contents($log));
    }

    public function testPastTheCapAReplicaIsReadAndNothingIsCached(): void
    {
        $other = "$this->key:other";
        array_map($this->mark(...), [$this->key, $other]);
        [$first, $second] = [$this->connect(maxPrimaryReads: 1), $this->connect(maxPrimaryReads: 1)];
        $this->read(fn () => $this->read(client: $second, key: $other), $first);
        $this->assertSame(['v', null], [$this->cache->get($this->key), $this->cache->get($other)]);
        $this->read(client: $second, key: $other);
        $this->assertSame(['primary', 'replica', 'primary'], $this->sources);
    }

    public function testTheCapCountsAnotherProcessUntilItIsKilled(): void
    {
        $client = $this->connect(maxPrimaryReads: 1);
        array_map($this->mark(...), [$this->key, "$this->key:child"]);
        // The parent now has a connection, which the child must not use.
        $this->read(key: "$this->key:first", client: $client);
        [$ours, $theirs] = stream_socket_pair(STREAM_PF_UNIX, STREAM_SOCK_STREAM, 0);
        if (($child = pcntl_fork()) === 0) {
            try {
                $this->cache = new PhpRedisCache(connectToRedis(getenv('CACHE')));
                $this->read(fn () => fwrite($theirs, "loading\n") && fgets($theirs), $client, "$this->key:child");
            } finally {
                posix_kill(posix_getpid(), SIGKILL);
            }
        }
        try {
            $this->assertSame("loading\n", fgets($ours));
            $this->read(client: $client);
        } finally {
            posix_kill($child, SIGKILL);
            pcntl_waitpid($child, $status);
        }
        $this->read(client: $client);
        $this->assertSame(['replica', 'replica', 'primary'], $this->sources);
    }

    public function testAFolderThatOthersCanWriteToIsNotUsedAndOneProcessStillRests(): void
    {
        $client = $this->connect(store: $this->hangingStore($listener), timeout: 0.01);
        $this->read(client: $client);
        [$folder] = glob("{$this->options['directory']}/*");
        array_map(unlink(...), glob("$folder/*"));
        chmod($folder, 0o777);
        foreach (range(1, 30) as $number) {
            $this->assertSame('v', $this->read(client: $client, key: "$this->key:$number"));
        }
        for ($calls = 0; @stream_socket_accept($listener, 0); $calls++) {
            continue;
        }
        $this->assertContains($calls, range(4, 15));
        $this->assertSame([], glob("$folder/*"));
        $this->assertCount(1, preg_grep('/Set directory/', $this->warnings));
    }

    public function testALoadThatOutlastsItsClaimIsNotCached(): void
    {
        $this->spy(set: fn () => $this->fail('it has filled'));
        $this->assertSame('v', $this->read(fn () => sleep(1) ?: 'v', $this->connect(claimTtl: 1)));
    }

    public function testAFillThatMayYetLandLeavesAVoidClaimForTheLastDelete(): void
    {
        $voided = fn (): int => (int) preg_replace('/.*voided_claims (\d+).*/s', '$1', $this->askStore('stats', 'END'));
        $before = $voided();
        $this->spy(set: fn () => false);
        $this->read();
        $this->spy(set: fn () => throw new RedisException('no reply'));
        try {
            $this->read();
            $this->fail('the error is lost');
        } catch (RedisException) {
            $this->assertSame([2, false], [$voided() - $before, $this->isClaimed($this->key)]);
        }
    }

    public function testAReaderThatGivesUpWaitingLoadsAndDoesNotFill(): void
    {
        $this->askStore("ms binsweep:claim:$this->key 1 ME T30\r\n1");
        $this->assertSame('v', $this->read(client: $this->connect(maxWait: 0.01)));
        $this->assertSame([null, true], [$this->cache->get($this->key), $this->isClaimed($this->key)]);
    }

    public function testReadersDoNotQueueForAKeyThatNoHolderFills(): void
    {
        $holders = 0;
        $this->spy(get: function () use (&$holders): void {
            $this->askStore("md binsweep:claim:$this->key");
            $this->askStore("ms binsweep:claim:$this->key 1 ME T30\r\n1");
            $holders++;
        });
        $this->assertSame('v', $this->read(client: $this->connect(maxWait: 20)));
        $this->assertSame(3, $holders);
    }

    public function testAWebWorkerKeepsItsConnectionAndNeverTakesADeadRequestsReplies(): void
    {
        $environment = ['OPTIONS' => json_encode($this->options)] + getenv();
        $command = [PHP_BINARY, '-S', '127.0.0.1:0', __DIR__ . '/page.php'];
        $server = proc_open($command, [2 => ['pipe', 'w']], $pipes, null, $environment);
        try {
            $this->assertSame(1, preg_match('~http://[\d.:]+~', fgets($pipes[2]), $url));
            $visit = fn (string $path): array => json_decode(file_get_contents($url[0] . $path), true);
            $first = $visit("/$this->key:1");
            $this->assertSame('replica', $first['source']);
            $this->assertIsString($first['socket']);
            $this->assertSame($first, $visit("/$this->key:2?die"));
            $this->assertSame('EN', $this->askStore('mg login'), 'a second login is stored as an item');
            $this->mark("$this->key:3");
            $this->assertSame('primary', $visit("/$this->key:3")['source']);
            $this->assertSame('replica', $visit("/$this->key:4")['source']);
        } finally {
            proc_terminate($server);
            proc_close($server);
        }
    }

    public function testABadSettingIsNamed(): void
    {
        $this->redis->setOption(Redis::OPT_PREFIX, 'app:');
        $cases = [
            'store' => fn () => new Settings(store: 'redis://a:1'),
            'claimTtl' => fn () => new Settings(claimTtl: 601),
            'username' => fn () => new Settings(username: 'a'),
            'timeout' => fn () => new Settings(timeout: 0),
            'jitter' => fn () => $this->read(jitter: 1),
            'OPT_PREFIX' => fn () => new PhpRedisCache($this->redis),
        ];
        foreach ($cases as $name => $attempt) {
            try {
                $attempt();
                $this->fail("$name is accepted");
            } catch (InvalidArgumentException $error) {
                $this->assertStringContainsString($name, $error->getMessage());
            }
        }
        $this->assertStringNotContainsString('secret', print_r(new Settings('a:1', 'app', 'secret'), true));
    }

    private function connect(mixed ...$changes): Client
    {
        return new Client(new Settings(...$changes + $this->options), fn (string $text) => $this->warnings[] = $text);
    }

    private function read(mixed $value = 'v', ?Client $client = null, ?string $key = null, mixed ...$options): mixed
    {
        $load = function (Source $source) use ($value): mixed {
            $this->sources[] = $source->value;
            return value($value);
        };
        return ($client ?? $this->client)->getOrLoad($this->cache, $key ?? $this->key, $load, 1000, ...$options);
    }

    /** Replaces the cache with an empty one that makes these calls. */
    private function spy(?Closure $get = null, ?Closure $set = null): void
    {
        $this->cache = $this->createStub(Cache::class);
        $this->cache->method('get')->willReturnCallback($get ?? fn () => null);
        $this->cache->method('set')->willReturnCallback($set ?? fn () => true);
    }
}
