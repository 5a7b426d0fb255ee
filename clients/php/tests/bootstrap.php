<?php

// Loads the installed package and Debian's Laravel. `scripts/clients/php` sets APPLICATION.

declare(strict_types=1);

namespace Binsweep\Tests;

use Illuminate\Cache\CacheServiceProvider;
use Illuminate\Config\Repository;
use Illuminate\Database\DatabaseServiceProvider;
use Illuminate\Filesystem\Filesystem;
use Illuminate\Foundation\Application;
use Illuminate\Foundation\PackageManifest;
use Illuminate\Redis\RedisServiceProvider;
use Illuminate\Support\Facades\Facade;
use Redis;

// Laravel 8 predates the deprecations of PHP 8.2.
error_reporting(E_ALL & ~E_DEPRECATED);
require getenv('APPLICATION') . '/vendor/autoload.php';
require_once 'Illuminate/autoload.php';
spl_autoload_register(fn (string $class): bool => $class === Bed::class && require __DIR__ . '/Bed.php');

function connectToRedis(string $url): Redis
{
    $redis = new Redis();
    $redis->connect(parse_url($url, PHP_URL_HOST), parse_url($url, PHP_URL_PORT));
    return $redis;
}

/**
 * An application whose default store is `binsweep`, around the store `redis`.
 *
 * @param array<string, mixed> $settings More settings, by their dotted names.
 */
function bootLaravel(string $cacheUrl, int $primaryPort, int $replicaPort, array $settings): Application
{
    $config = new Repository([
        'database' => [
            'default' => 'mysql',
            'connections' => ['mysql' => [
                'driver' => 'mysql', 'host' => '127.0.0.1', 'database' => 'shop', 'username' => 'root',
                'write' => ['port' => $primaryPort],
                'read' => ['port' => $replicaPort],
            ]],
            'redis' => ['client' => 'phpredis', 'default' => ['url' => $cacheUrl]],
        ],
        'cache' => [
            'default' => 'binsweep',
            'prefix' => '',
            'stores' => ['redis' => ['driver' => 'redis'], 'binsweep' => ['driver' => 'binsweep', 'wraps' => 'redis']],
        ],
        'logging' => ['default' => 'errors', 'channels' => ['errors' => ['driver' => 'errorlog']]],
    ]);
    $config->set($settings);
    $app = new Application(getenv('APPLICATION'));
    $app->instance('config', $config);
    $app->instance('env', 'production');
    Facade::clearResolvedInstances();
    Facade::setFacadeApplication($app);
    // The package's provider is discovered, as in any application.
    $discovered = (new PackageManifest(new Filesystem(), $app->basePath(), $app->getCachedPackagesPath()))->providers();
    $own = [DatabaseServiceProvider::class, RedisServiceProvider::class];
    array_map($app->register(...), [...$own, ...$discovered]);
    $app->addDeferredServices(['cache' => CacheServiceProvider::class]);
    $app->boot();
    return $app;
}
