<?php

declare(strict_types=1);

namespace Binsweep\Tests;

use Binsweep\Laravel\Misses;
use DomainException;
use Illuminate\Cache\Events\CacheHit;
use Illuminate\Cache\Events\CacheMissed;
use Illuminate\Cache\Events\KeyWritten;
use Illuminate\Cache\RedisStore;
use Illuminate\Foundation\Application;
use Illuminate\Queue\Events\Looping;
use Illuminate\Support\Facades\Cache;
use Illuminate\Support\Facades\DB;
use Illuminate\Support\Facades\Event;
use InvalidArgumentException;

/** The adapter on real connections. Row 1's name is `new` on the primary and `Ada` on the replica. */
final class LaravelTest extends Bed
{
    private Application $app;
    private string $prefix;
    /** The test's key, as Redis has it. */
    private string $whole;

    protected function setUp(): void
    {
        parent::setUp();
        $this->boot();
    }

    protected function tearDown(): void
    {
        $this->app->make(Misses::class)->end();
        parent::tearDown();
    }

    public function testValuesTtlsAndEventsAreLaravelsOwn(): void
    {
        $events = [];
        Event::listen([CacheMissed::class, KeyWritten::class, CacheHit::class], function ($event) use (&$events): void {
            $events[] = class_basename($event);
        });
        $this->assertSame(['a' => 1], Cache::remember($this->key, now()->addHour(), fn () => ['a' => 1]));
        $this->assertSame(['a' => 1], Cache::remember($this->key, 1, fn () => $this->fail('it loads')));
        $this->assertSame(['CacheMissed', 'KeyWritten', 'CacheHit'], $events);
        $this->assertSame(serialize(['a' => 1]), $this->redis->get($this->whole));
        $this->assertContains($this->redis->ttl($this->whole), range(3500, 3600));
        Cache::rememberForever("$this->key:forever", fn () => false);
        $this->assertSame([false, -1], [Cache::get("$this->key:forever"), $this->redis->ttl("$this->whole:forever")]);
        Cache::remember("$this->key:never", 0, fn () => 'v');
        $this->assertSame(0, $this->redis->exists("$this->whole:never"));
        $this->assertFalse($this->isClaimed("$this->whole:never"));
        $this->assertInstanceOf(RedisStore::class, Cache::getStore());
    }

    /** @dataProvider waysToFill */
    public function testAMarkedKeyIsReadFromThePrimaryAndAVoidFillIsDeleted(callable $read): void
    {
        $this->mark($this->whole);
        $read($this->key, $this->readName(...));
        $this->assertSame(['new', 'Ada'], [Cache::get($this->key), $this->readName()]);

        $read("$this->key:slow", fn () => tap($this->readName(), fn () => $this->voidClaim("$this->whole:slow")));
        $this->assertSame(0, $this->redis->exists("$this->whole:slow"));
    }

    public static function waysToFill(): array
    {
        return [
            'remember' => [fn ($key, $load) => Cache::remember($key, 60, $load)],
            'rememberForever' => [fn ($key, $load) => Cache::rememberForever($key, $load)],
            'get and put' => [fn ($key, $load) => Cache::get($key) ?? Cache::put($key, $load(), 60)],
            'a default' => [fn ($key, $load) => Cache::forever($key, Cache::get($key, $load))],
            'has and add' => [fn ($key, $load) => Cache::has($key) || Cache::add($key, $load(), 60)],
            'many' => [fn ($key, $load) => Cache::putMany(Cache::many([$key => $load, 'other' => 'v']), 60)],
            'a second miss' => [fn ($key, $load) => Cache::has($key) || Cache::remember($key, 60, $load)],
        ];
    }

    public function testOtherKeysAndPlainWritesPassThroughEvenWithTheStoreAway(): void
    {
        $this->boot(['store' => $this->hangingStore($listener)]);
        $this->assertSame('Ada', Cache::remember("session:$this->key", 1000, $this->readName(...)));
        $this->assertSame('Ada', Cache::tags('other')->remember($this->key, 1000, $this->readName(...)));
        $this->assertTrue(Cache::put($this->key, 'v', 1000));
        $this->assertTrue(Cache::lock("$this->key:lock", 10)->get());
        $this->assertGreaterThan(900, $this->redis->ttl("{$this->prefix}session:$this->key"));
        $this->assertGreaterThan(900, $this->redis->ttl($this->whole));
        $this->assertFalse(@stream_socket_accept($listener, 0));
    }

    public function testAPutThatFollowsNoMissKeepsItsTtl(): void
    {
        $this->boot(['unclaimed_ttl' => 100]);
        Cache::put("$this->key:put", 'v', now()->addHour());
        Cache::add("$this->key:add", 'v', 1000);
        Cache::putMany(["$this->key:many" => 'v'], 1000);
        Cache::tags($this->key)->put('a', 'v', 1000);
        $tagged = $this->prefix . Cache::tags($this->key)->taggedItemKey('a');
        foreach (["$this->whole:put", "$this->whole:add", "$this->whole:many", $tagged] as $whole) {
            $this->assertGreaterThan(900, $this->redis->ttl($whole), $whole);
        }
        Cache::forever($this->key, 'v');
        $this->assertSame(-1, $this->redis->ttl($this->whole));
    }

    public function testWithTheStoreAwayEvenForeverIsShort(): void
    {
        $this->boot(['store' => $this->hangingStore($listener), 'timeout' => 0.01, 'unclaimed_ttl' => 100]);
        $this->assertSame('new', Cache::rememberForever($this->key, $this->readName(...)));
        $this->assertContains($this->redis->ttl($this->whole), range(1, 100));
    }

    public function testASecondPutCannotBringBackARefusedValue(): void
    {
        Cache::get($this->key);
        $this->voidClaim($this->whole);
        $this->assertSame([false, false], [Cache::put($this->key, 'old', 60), Cache::put($this->key, 'old', 60)]);
        $this->assertSame(0, $this->redis->exists($this->whole));
    }

    public function testNothingIsFilledFromInsideATransaction(): void
    {
        $value = DB::transaction(fn () => Cache::get($this->key, $this->readName(...)));
        Cache::put($this->key, $value, 60);
        $this->assertSame(0, $this->redis->exists($this->whole));

        Cache::get($this->key);
        DB::transaction(fn () => Cache::put($this->key, 'not yet committed', 60));
        $this->assertSame(0, $this->redis->exists($this->whole));

        Cache::remember($this->key, 60, fn () => DB::transaction($this->readName(...)));
        $this->assertSame('new', Cache::get($this->key));
    }

    public function testAFailedLoadFreesItsClaimAndThePrimary(): void
    {
        $this->mark($this->whole);
        try {
            Cache::remember($this->key, 60, fn () => throw new DomainException());
            $this->fail('the error is lost');
        } catch (DomainException) {
            $this->assertSame([false, 'Ada'], [$this->isClaimed($this->whole), $this->readName()]);
        }
    }

    public function testAnInnerFillLeavesTheOuterLoadOnThePrimaryAndSharesItsSlot(): void
    {
        $this->boot(['max_primary_reads' => 1]);
        array_map($this->mark(...), [$this->whole, "$this->whole:inner"]);
        $inner = fn () => Cache::remember("$this->key:inner", 60, $this->readName(...));
        $this->assertSame(['new', 'new'], Cache::remember($this->key, 60, fn () => [$inner(), $this->readName()]));
        $this->assertSame('Ada', $this->readName());
    }

    public function testPastTheCapTheReplicaIsReadAndNothingIsCached(): void
    {
        $this->boot(['max_primary_reads' => 1]);
        array_map($this->mark(...), [$this->whole, "$this->whole:held"]);
        Cache::get("$this->key:held");
        $otherWorker = $this->app->make(Misses::class);
        $this->boot(['max_primary_reads' => 1]);
        $this->assertSame('Ada', Cache::remember($this->key, 60, $this->readName(...)));
        $this->assertSame(0, $this->redis->exists($this->whole));
        $otherWorker->end();
        $this->assertSame('new', Cache::remember($this->key, 60, $this->readName(...)));
    }

    public function testAnApplicationsOwnChoiceOfThePrimaryStands(): void
    {
        DB::connection()->useWriteConnectionWhenReading();
        $this->mark($this->whole);
        Cache::remember($this->key, 60, $this->readName(...));
        $this->assertSame('new', $this->readName());
    }

    public function testAMissThatIsNeverFilledEndsWithItsJob(): void
    {
        $this->mark($this->whole);
        Cache::has($this->key);
        $this->assertSame([true, 'new'], [$this->isClaimed($this->whole), $this->readName()]);
        $this->assertNull(Event::until(new Looping('redis', 'default')));
        $this->assertSame([false, 'Ada'], [$this->isClaimed($this->whole), $this->readName()]);
        $this->assertTrue(Cache::put($this->key, 'a plain write', 60));
    }

    public function testOctaneEndsTheMissesOfEachRequest(): void
    {
        $sandbox = clone $this->app;
        $sandbox->make('cache')->has($this->key);
        $this->assertTrue($this->isClaimed($this->whole));
        // Debian has no Octane, so this is only its event's name.
        Event::dispatch('Laravel\Octane\Contracts\OperationTerminated');
        $this->assertFalse($this->isClaimed($this->whole));
    }

    public function testInALongCommandAMissLeavesThePrimaryOnceItHasExpired(): void
    {
        $this->boot(['claim_ttl' => 1]);
        $this->mark($this->whole);
        Cache::has($this->key);
        sleep(1);
        $this->readName();
        $this->assertSame(['Ada', false], [$this->readName(), Cache::put($this->key, 'late', 60)]);
    }

    public function testAWriterReadsItsOwnWrite(): void
    {
        Cache::remember($this->key, 60, $this->readName(...));
        $this->assertTrue(Cache::written($this->key));
        $this->assertSame('new', Cache::remember($this->key, 60, $this->readName(...)));

        Cache::has("$this->key:open");
        Cache::written("$this->key:open");
        $this->assertSame('new', Cache::remember("$this->key:open", 60, $this->readName(...)));
    }

    public function testAMarkedTagSendsItsEntriesToThePrimary(): void
    {
        $tagged = fn () => Cache::tags('other', $this->key);
        $this->assertSame('Ada', $tagged()->remember('a', 60, $this->readName(...)));
        $this->mark($this->prefix . $tagged()->getTags()->tagKey($this->key));
        $this->assertSame('new', $tagged()->remember('b', 60, $this->readName(...)));
        $bare = Cache::store('redis')->tags('other', $this->key);
        $this->assertSame(['a' => 'Ada', 'b' => 'new'], $bare->many(['a', 'b']));

        $this->assertSame([2, 1], [$tagged()->increment('n', 2), $tagged()->decrement('n')]);
        $entry = $this->prefix . $bare->taggedItemKey('a');
        $tagged()->flush();
        $this->assertSame(0, $this->redis->exists($entry));
    }

    public function testASlowReaderDoesNotFileItsValueUnderATagsNewId(): void
    {
        foreach (['redis' => 'old', 'binsweep' => null] as $store => $expected) {
            $tagged = fn () => Cache::store($store)->tags($this->key);
            $tagged()->get($store);
            $this->assertSame(1, $this->redis->del("{$this->prefix}tag:$this->key:key"));
            $tagged()->put($store, 'old', 60);
            $this->assertSame($expected, $tagged()->get($store));
        }
    }

    /** @dataProvider otherClients */
    public function testTheWholeKeyIsClaimedWithOtherClients(array $settings, string $prefix): void
    {
        $this->boot(settings: $settings);
        $whole = $prefix . Cache::getPrefix() . $this->key;
        Cache::remember($this->key, 60, fn () => $this->isClaimed($whole) ? 'claimed' : 'free');
        $this->assertSame('claimed', Cache::get($this->key));
    }

    public static function otherClients(): array
    {
        require_once 'Predis/Autoloader.php';
        \Predis\Autoloader::register();
        [$host, $port] = explode(':', getenv('MEMCACHED'));
        $memcached = [
            'driver' => 'memcached',
            'servers' => [['host' => $host, 'port' => (int) $port, 'weight' => 1]],
            'options' => [\Memcached::OPT_PREFIX_KEY => 'client:'],
        ];
        return [
            'Predis' => [['database.redis.client' => 'predis'], 'laravel_database_'],
            'Memcached' => [['cache.stores.redis' => $memcached], 'client:'],
        ];
    }

    /** @dataProvider badSettings */
    public function testABadSettingIsNamed(array $settings, string $phrase): void
    {
        $this->expectException(InvalidArgumentException::class);
        $this->expectExceptionMessage($phrase);
        $this->boot(settings: $settings);
    }

    public static function badSettings(): array
    {
        return [
            [['cache.stores.binsweep.wraps' => 'binsweep'], 'another cache store'],
            [['cache.stores.binsweep.wraps' => 'nothing'], 'another cache store'],
            [['cache.stores.redis.driver' => 'array'], 'Redis and Memcached'],
            [['cache.stores.binsweep.keys' => 'k:*'], "needs 'keys' or 'tags'"],
            [['cache.stores.binsweep.keys' => [], 'cache.stores.binsweep.tags' => []], "needs 'keys' or 'tags'"],
            [['cache.stores.binsweep.options.colour' => 1], 'colour'],
            [['cache.stores.binsweep.options.claim_ttl' => 601], 'at most 600'],
        ];
    }

    private function boot(array $options = [], array $settings = []): void
    {
        $this->app = bootLaravel(getenv('CACHE'), (int) getenv('PRIMARY'), (int) getenv('REPLICA'), array_replace([
            'database.redis.options.prefix' => 'laravel_database_',
            'cache.prefix' => 'laravel_cache',
            'cache.stores.binsweep.keys' => ['k:*'],
            'cache.stores.binsweep.tags' => ['k:*'],
            'cache.stores.binsweep.options' => $options + $this->options,
        ], $settings));
        $this->prefix = 'laravel_database_' . Cache::getPrefix();
        $this->whole = $this->prefix . $this->key;
    }

    private function readName(): string
    {
        return DB::table('users')->where('id', 1)->value('name');
    }
}
