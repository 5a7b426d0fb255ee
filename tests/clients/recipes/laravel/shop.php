<?php

// A shop that caches users by id and by email, and each user's orders under a tag.

declare(strict_types=1);

namespace App\Models;

use Illuminate\Cache\CacheServiceProvider;
use Illuminate\Config\Repository;
use Illuminate\Database\DatabaseServiceProvider;
use Illuminate\Database\Eloquent\Collection;
use Illuminate\Database\Eloquent\Model;
use Illuminate\Database\Schema\Blueprint;
use Illuminate\Foundation\Application;
use Illuminate\Redis\RedisServiceProvider;
use Illuminate\Support\Facades\{Cache, Facade, Schema};

const DAY = 86400;

// Laravel 8 predates the deprecations of PHP 8.2.
error_reporting(E_ALL & ~E_DEPRECATED);
require 'Illuminate/autoload.php';

class User extends Model
{
}

class Order extends Model
{
}

/** The prefixes and the cache's database are those of a new Laravel 8 project. */
function boot(): void
{
    $app = new Application(__DIR__);
    $app->instance('config', new Repository([
        'database' => [
            'default' => 'mysql',
            'connections' => ['mysql' => [
                'driver' => 'mysql', 'host' => '127.0.0.1', 'port' => getenv('MYSQL_PORT'),
                'database' => 'app', 'username' => 'root', 'password' => '',
                'charset' => 'utf8mb4', 'collation' => 'utf8mb4_unicode_ci',
            ]],
            'redis' => [
                'client' => 'phpredis',
                'options' => ['prefix' => 'laravel_database_'],
                'cache' => ['host' => '127.0.0.1', 'port' => (int) getenv('REDIS_PORT'), 'database' => 1],
            ],
        ],
        'cache' => [
            'default' => 'redis',
            'prefix' => 'laravel_cache',
            'stores' => ['redis' => ['driver' => 'redis', 'connection' => 'cache']],
        ],
    ]));
    Facade::setFacadeApplication($app);
    $app->register(DatabaseServiceProvider::class);
    $app->register(RedisServiceProvider::class);
    $app->register(CacheServiceProvider::class);
    $app->boot();
}

function migrate(): void
{
    Schema::create('users', function (Blueprint $table): void {
        $table->id();
        $table->string('name');
        $table->string('email')->unique();
        $table->timestamps();
    });
    Schema::create('orders', function (Blueprint $table): void {
        $table->id();
        $table->foreignId('user_id')->constrained();
        $table->integer('total');
        $table->timestamps();
    });
    foreach (['ada', 'bob', 'cy'] as $name) {
        User::forceCreate(['name' => $name, 'email' => "$name@example.com"]);
    }
    foreach ([[1, 10], [1, 20], [2, 30]] as [$user, $total]) {
        Order::forceCreate(['user_id' => $user, 'total' => $total]);
    }
}

/** @return array<string, mixed> */
function serve(): array
{
    $served = [];
    foreach ([1, 2, 3] as $id) {
        $served["user $id"] = Cache::remember("users:$id", DAY, fn (): ?User => User::find($id));
        [$tagged, $orders] = [Cache::tags("user-orders:$id"), Order::where('user_id', $id)];
        $served["orders of $id"] = $tagged->remember('list', DAY, fn (): Collection => $orders->get());
        $served["spent by $id"] = $tagged->rememberForever('sum', fn (): string => (string) $orders->sum('total'));
    }
    foreach (['ada@example.com', 'bob@example.com', 'robert@example.com'] as $email) {
        $served[$email] = Cache::remember("users:email:$email", DAY, fn (): ?User => User::firstWhere('email', $email));
    }
    return $served;
}

boot();
migrate();
echo "ready\n";
while (fgets(STDIN) !== false) {
    echo json_encode(serve(), JSON_THROW_ON_ERROR), "\n";
}
