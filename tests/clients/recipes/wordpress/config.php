<?php
// Stands for the wp-config.php of both installations, which it tells apart by the host's name.

declare(strict_types=1);

define('ABSPATH', getenv('WORDPRESS') . '/');
define('WP_CONTENT_DIR', getenv('CONTENT'));
define('WP_DEFAULT_THEME', 'twentytwentyone');
define('WP_DISABLE_FATAL_ERROR_HANDLER', true);
define('DISABLE_WP_CRON', true);
define('DB_HOST', '127.0.0.1:' . getenv('MYSQL_PORT'));
define('DB_NAME', 'app');
define('DB_USER', 'root');
define('DB_PASSWORD', '');
define('DB_CHARSET', 'utf8mb4');
define('WP_REDIS_HOST', '127.0.0.1');
define('WP_REDIS_PORT', (int) getenv('REDIS_PORT'));
define('WP_REDIS_PREFIX', 'salt-');
// Otherwise each page ends in a count of the cache's hits.
define('WP_REDIS_DISABLE_COMMENT', true);

$table_prefix = $_SERVER['HTTP_HOST'] === 'blog.test' ? 'blog_' : 'wp_';
if ($table_prefix === 'wp_' && !defined('WP_INSTALLING_NETWORK')) {
    define('MULTISITE', true);
    define('SUBDOMAIN_INSTALL', false);
    define('DOMAIN_CURRENT_SITE', 'network.test');
    define('PATH_CURRENT_SITE', '/');
}

// The sites send no request and no mail, not even those of the installer.
require ABSPATH . 'wp-includes/plugin.php';
add_filter('pre_http_request', fn (): WP_Error => new WP_Error('offline', 'The site is offline.'));
add_filter('pre_wp_mail', fn (): bool => false);
require ABSPATH . 'wp-settings.php';
