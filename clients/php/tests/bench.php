<?php

// Times hits and misses with and without claims. Usage: bench.php PRIMARY REPLICA CACHE_URL STORE cost

declare(strict_types=1);

namespace Binsweep\Tests;

use Binsweep\Client;
use Binsweep\PhpRedisCache;
use Binsweep\Settings;
use Binsweep\Source;
use Closure;
use Illuminate\Database\Eloquent\Model;
use Illuminate\Support\Facades\Cache;
use Illuminate\Support\Facades\DB;

require __DIR__ . '/bootstrap.php';

const KEY = 'product:7';
const TTL = 3600;
const TURNS = 5000;

final class Product extends Model
{
}

function compare(string $name, Closure $bare, Closure $wrapped, Closure $evict): void
{
    foreach (['miss', 'hit'] as $outcome) {
        $nanos = [[], []];
        for ($turn = 0; $turn < TURNS; $turn++) {
            foreach ($turn % 2 ? [0, 1] : [1, 0] as $side) {
                if ($outcome === 'miss') {
                    $evict();
                }
                $began = hrtime(true);
                [$bare, $wrapped][$side]();
                $nanos[$side][] = hrtime(true) - $began;
            }
        }
        [$without, $with] = array_map(fn (array $times): float => collect($times)->median() / 1000, $nanos);
        printf("$name, a $outcome: %.0f µs bare, %.0f µs wrapped, %.2f times\n", $without, $with, $with / $without);
    }
    $evict();
}

[, $primary, $replica, $cacheUrl, $store] = $argv;
bootLaravel($cacheUrl, (int) $primary, (int) $replica, [
    'cache.stores.binsweep.keys' => ['product:*'],
    'cache.stores.binsweep.options.store' => $store,
]);
$redis = connectToRedis($cacheUrl);
$evict = fn (): int => $redis->del(KEY);

$find = fn (): Product => Product::findOrFail(7);
compare(
    'Laravel',
    fn (): Product => Cache::store('redis')->remember(KEY, TTL, $find),
    fn (): Product => Cache::store('binsweep')->remember(KEY, TTL, $find),
    $evict,
);

[$client, $cache] = [new Client(new Settings($store)), new PhpRedisCache($redis)];
$price = fn (Source $source): string => (string) ($source === Source::Primary ? DB::getPdo() : DB::getReadPdo())
    ->query('SELECT price FROM products WHERE id = 7')->fetchColumn();
compare(
    'phpredis',
    fn (): mixed => $cache->get(KEY) ?? $cache->set(KEY, $price(Source::Replica), TTL),
    fn (): mixed => $client->getOrLoad($cache, KEY, $price, TTL),
    $evict,
);
