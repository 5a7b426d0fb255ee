<?php
// A plugin with a taxonomy of its own. It puts on each page what the theme leaves out.

declare(strict_types=1);

add_action('init', fn () => register_taxonomy('genre', 'post'));

// An avatar's address is drawn at random.
add_filter('pre_option_show_avatars', fn (): int => 0);

add_filter('the_content', function (string $content): string {
    $colours = array_map(fn (WP_Term $term) => get_term_meta($term->term_id, 'colour', true), get_the_category());
    $genres = get_the_term_list(get_the_ID(), 'genre');
    return $content . json_encode([get_post_meta(get_the_ID(), 'subtitle', true), $genres, $colours]);
});

add_filter('comment_text', fn (string $text): string => $text . get_comment_meta(get_comment_ID(), 'city', true));

add_action('wp_footer', function (): void {
    get_calendar();
    wp_list_bookmarks();
    $facts = [get_option('shop:banner'), get_option('shop:notice'), get_all_page_ids(), is_multi_author()];
    if (is_multisite()) {
        array_push(
            $facts,
            get_site_option('site_name'),
            get_site(2)->blogname,
            get_site(2)->lang_id,
            get_site_meta(2, 'plan'),
            get_blog_details(['domain' => 'network.test', 'path' => '/second/'])->blogname,
            get_userdata(1)->display_name,
        );
    }
    echo "\n", json_encode($facts), "\n";
});
