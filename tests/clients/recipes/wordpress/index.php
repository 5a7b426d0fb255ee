<?php
// Answers every request, as WordPress's own index.php would.

declare(strict_types=1);

define('WP_USE_THEMES', true);
$_SERVER['PHP_SELF'] = '/index.php';
require __DIR__ . '/config.php';
wp();
require ABSPATH . WPINC . '/template-loader.php';
