<?php

declare(strict_types=1);

namespace Binsweep\Laravel;

use Binsweep\Fills;
use Binsweep\Settings;
use Error;
use Illuminate\Cache\CacheManager;
use Illuminate\Contracts\Container\Container;
use Illuminate\Contracts\Events\Dispatcher;
use Illuminate\Database\Events\QueryExecuted;
use Illuminate\Queue\Events\Looping;
use Illuminate\Support\Facades\Log;
use Illuminate\Support\ServiceProvider as LaravelProvider;
use Illuminate\Support\Str;
use InvalidArgumentException;

/** Adds the cache driver `binsweep`. Laravel finds this class through the package's composer.json. */
final class ServiceProvider extends LaravelProvider
{
    /**
     * What comes between one job or request and the next, in a process that serves many. JobProcessed
     * is not listed, since a job on the `sync` queue runs in the middle of a request.
     */
    private const BOUNDARIES = [
        Looping::class,
        'Laravel\Octane\Contracts\OperationTerminated',
        'Laravel\Octane\Events\WorkerErrorOccurred',
    ];

    public function register(): void
    {
        $databases = new Databases();
        $misses = new Misses($databases);
        // As an instance, it is shared by the copies of the application that Octane makes.
        $this->app->instance(Misses::class, $misses);

        $this->callAfterResolving('events', static function (Dispatcher $events) use ($misses, $databases): void {
            $events->listen(self::BOUNDARIES, $misses->end(...));
            $events->listen(QueryExecuted::class, $misses->steerReads(...));
            // Laravel 8 lacks this event.
            $events->listen('Illuminate\Database\Events\ConnectionEstablished', $databases->adoptNew(...));
        });
        $this->callAfterResolving('cache', static function (CacheManager $caches): void {
            // Laravel binds this closure to its manager, so it cannot be static or name `self`.
            $caches->extend('binsweep', fn (Container $app, array $config): Repository
                => ServiceProvider::repository($app, $config));
        });
    }

    /** @param array<string, mixed> $config One of the stores in config/cache.php. */
    public static function repository(Container $app, array $config): Repository
    {
        $wraps = $config['wraps'] ?? null;
        $driver = is_string($wraps) ? $app->make('config')->get("cache.stores.$wraps.driver") : null;
        if ($driver === null || $driver === 'binsweep') {
            throw new InvalidArgumentException("A binsweep store needs the name of another cache store in 'wraps'.");
        }
        $coverage = new Coverage($config['keys'] ?? [], $config['tags'] ?? []);
        $fills = new Fills(self::settings($config['options'] ?? []), Log::warning(...));
        $wrapped = $app->make('cache')->store($wraps);
        WholeKey::supported($wrapped->getStore());
        return new Repository($wrapped, new Adapter($wraps, $coverage, $fills, $app->make(Misses::class)));
    }

    /** @param array<string, mixed> $options */
    private static function settings(array $options): Settings
    {
        try {
            return new Settings(...array_combine(array_map(Str::camel(...), array_keys($options)), $options));
        } catch (Error | InvalidArgumentException $error) {
            throw new InvalidArgumentException("In a binsweep store's 'options': {$error->getMessage()}");
        }
    }
}
