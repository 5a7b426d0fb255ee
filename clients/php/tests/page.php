<?php

// A web page that reads the key in its path. With `?die`, it leaves the replies for an unmarked key unread.

declare(strict_types=1);

namespace Binsweep\Tests;

use Binsweep\Client;
use Binsweep\PhpRedisCache;
use Binsweep\Settings;
use Binsweep\Source;

require __DIR__ . '/bootstrap.php';

$client = new Client(new Settings(...json_decode(getenv('OPTIONS'), true)));
$cache = new PhpRedisCache(connectToRedis(getenv('CACHE')));
$key = strtok(substr($_SERVER['REQUEST_URI'], 1), '?');
$source = $client->getOrLoad($cache, $key, fn (Source $source): string => $source->value, 1000);

$socket = current(get_resources('persistent stream'));
echo json_encode(['source' => $source, 'socket' => $socket ? stream_socket_get_name($socket, false) : null]);
if (isset($_GET['die'])) {
    fwrite($socket, "mg binsweep:protocol O1\r\nms $key 1 c\r\n1\r\nmg $key t c\r\nmn\r\nmg mark:$key\r\n");
}
