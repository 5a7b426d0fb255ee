<?php
// One step of the installation: site, posts, network or second-site. Each needs a WordPress of its own.

declare(strict_types=1);

$recipe_step = $argv[1];
$recipe_host = in_array($recipe_step, ['site', 'posts'], true) ? 'blog.test' : 'network.test';
$_SERVER = ['HTTP_HOST' => $recipe_host, 'SERVER_NAME' => $recipe_host, 'REQUEST_URI' => '/', 'REMOTE_ADDR' => '127.0.0.1'] + $_SERVER;
if (in_array($recipe_step, ['site', 'network'], true)) {
    define('WP_INSTALLING', true);
    define('WP_SITEURL', "http://$recipe_host");
}
if ($recipe_step === 'network') {
    define('WP_INSTALLING_NETWORK', true);
}
require __DIR__ . '/config.php';
require ABSPATH . 'wp-admin/includes/upgrade.php';

function recipe_write_posts(): void
{
    global $wpdb;
    $ada = wp_insert_user(['user_login' => 'ada', 'user_pass' => 'unused', 'role' => 'author', 'description' => 'Writes.']);
    foreach (['category' => ['News', 'Opinion'], 'post_tag' => ['Green', 'Red'], 'genre' => ['Essay', 'Poem']] as $taxonomy => $names) {
        foreach ($names as $name) {
            add_term_meta(wp_insert_term($name, $taxonomy)['term_id'], 'colour', 'grey');
        }
    }
    foreach ([11, 12, 13] as $id) {
        wp_insert_post([
            'import_id' => $id,
            'post_title' => "Story $id",
            'post_content' => "The text of story $id.",
            'post_status' => 'publish',
            'post_author' => $ada,
            'post_date' => "2024-03-$id 09:00:00",
            'post_category' => [get_cat_ID('News')],
            'tags_input' => ['Green', 'Red'],
            'meta_input' => ['subtitle' => "More on $id"],
        ]);
        wp_set_object_terms($id, 'Essay', 'genre');
        wp_insert_comment([
            'comment_post_ID' => $id,
            'comment_author' => "Reader $id",
            'comment_content' => "A remark on $id.",
            'comment_date' => "2024-04-$id 09:00:00",
            'comment_meta' => ['city' => 'Lima'],
        ]);
    }
    $menu = wp_create_nav_menu('Main');
    wp_update_nav_menu_item($menu, 0, ['menu-item-title' => 'Elsewhere', 'menu-item-url' => '/elsewhere', 'menu-item-status' => 'publish']);
    set_theme_mod('nav_menu_locations', ['primary' => $menu]);
    wp_insert_link(['link_name' => 'A friend', 'link_url' => 'http://friend.test']);
    add_option('shop:banner', 'Open today', '', 'no');
    // A plugin's table, which only its name makes look like WordPress's.
    $wpdb->query('CREATE TABLE blog_wc_order_posts (ID BIGINT PRIMARY KEY, post_type VARCHAR(20))');
}

switch ($recipe_step) {
    case 'site':
        wp_install('A lone site', 'admin', 'admin@blog.test', false);
        break;
    case 'posts':
        require_once ABSPATH . 'wp-admin/includes/bookmark.php';
        recipe_write_posts();
        break;
    case 'network':
        foreach ($wpdb->tables('ms_global') as $recipe_table => $recipe_name) {
            $wpdb->$recipe_table = $recipe_name;
        }
        wp_install('The first site', 'admin', 'admin@network.test', false);
        populate_network(1, 'network.test', 'admin@network.test', 'A network');
        break;
    case 'second-site':
        wp_insert_site(['domain' => 'network.test', 'path' => '/second/', 'title' => 'The second site', 'user_id' => 1]);
        add_site_meta(2, 'plan', 'free');
        break;
}
