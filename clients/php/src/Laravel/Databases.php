<?php

declare(strict_types=1);

namespace Binsweep\Laravel;

use Illuminate\Container\Container;
use Illuminate\Database\Connection;
use ReflectionProperty;
use WeakMap;

/**
 * Sends the application's reads to its write connections, and back.
 *
 * @internal
 */
final class Databases
{
    /** @var WeakMap<Connection, bool>|null While reads go to the primary, each connection's earlier choice. */
    private ?WeakMap $earlier = null;

    public function readPrimary(): void
    {
        $this->earlier ??= new WeakMap();
        $app = Container::getInstance();
        // Laravel makes these objects at their first use. Making one now does not connect it.
        foreach ($app->make('config')->get('database.connections', []) as $name => $config) {
            if (isset($config['read'])) {
                $app->make('db')->connection($name);
            }
        }
        $this->adoptNew();
    }

    /** While reads go to the primary, does the same for connections that have been made since. */
    public function adoptNew(): void
    {
        if ($this->earlier === null) {
            return;
        }
        foreach ($this->connections() as $connection) {
            // Laravel has no getter for this.
            $choice = new ReflectionProperty(Connection::class, 'readOnWriteConnection');
            $this->earlier[$connection] ??= $choice->getValue($connection);
            $connection->useWriteConnectionWhenReading();
        }
    }

    public function readAsBefore(): void
    {
        foreach ($this->earlier ?? [] as $connection => $choice) {
            $connection->useWriteConnectionWhenReading($choice);
        }
        $this->earlier = null;
    }

    public function areInTransaction(): bool
    {
        foreach ($this->connections() as $connection) {
            if ($connection->transactionLevel() > 0) {
                return true;
            }
        }
        return false;
    }

    /** @return array<string, Connection> */
    private function connections(): array
    {
        return Container::getInstance()->make('db')->getConnections();
    }
}
