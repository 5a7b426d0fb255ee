//! `binsweep init`

use serde_json::json;

use crate::rig::{SHOP, set};
use crate::support::certificates::Certificates;
use crate::support::daemon::Daemon;
use crate::support::mysql::{Mysql, is_mariadb, mysql_since};
use crate::support::redis::Redis;
use crate::support::wait_until;

const PASSWORD: &str = "p@ss/w:rd#?&";

const AWKWARD: &str = r#"
    CREATE DATABASE go_shop; USE go_shop;
    CREATE TABLE user_info (id INT PRIMARY KEY, mobile VARCHAR(20) UNIQUE, name VARCHAR(9), KEY (name));
    CREATE TABLE orders (id INT PRIMARY KEY, user_id INT,
        FOREIGN KEY (user_id) REFERENCES user_info (id) ON DELETE CASCADE);
    CREATE TABLE profiles (user_id INT PRIMARY KEY,
        FOREIGN KEY (user_id) REFERENCES user_info (id) ON DELETE CASCADE);
    CREATE TABLE calls (id INT PRIMARY KEY, mobile VARCHAR(20),
        FOREIGN KEY (mobile) REFERENCES user_info (mobile) ON UPDATE CASCADE);
    CREATE TABLE pairs (a INT, b INT, PRIMARY KEY (b, a));
    CREATE TABLE tokens (id BINARY(16) PRIMARY KEY, mood ENUM('a', 'b?') CHARSET utf8mb4 UNIQUE);
    CREATE TABLE journal (line TEXT);
    CREATE TABLE _orders_gho (id INT PRIMARY KEY);
    CREATE VIEW names AS SELECT name FROM user_info;
    CREATE TABLE `a.*{"x'\
[y]` (`null` INT, `b}``c` INT, `and` INT, `12` INT, PRIMARY KEY (`null`, `b}``c`, `and`, `12`));
    CREATE TABLE typed (id CHAR(32) PRIMARY KEY, line_2b VARCHAR(9) UNIQUE, day DATE NOT NULL,
        at DATETIME(6) NOT NULL UNIQUE, is_on BOOL NOT NULL, price DECIMAL(9, 2) NOT NULL UNIQUE,
        body LONGTEXT, UNIQUE (day, is_on))"#;

/// A lone site, a network of two, and a plugin's table, with only the columns that keys are made of.
fn wordpress_tables() -> String {
    let site = |prefix| {
        "CREATE TABLE @posts (ID INT PRIMARY KEY, post_type VARCHAR(20));
         CREATE TABLE @postmeta (meta_id INT PRIMARY KEY, post_id INT);
         CREATE TABLE @options (option_id INT PRIMARY KEY, option_name VARCHAR(20));
         CREATE TABLE @terms (term_id INT PRIMARY KEY, name VARCHAR(20));
         CREATE TABLE @term_taxonomy (term_taxonomy_id INT PRIMARY KEY, term_id INT, taxonomy VARCHAR(32));
         CREATE TABLE @term_relationships (object_id INT, term_taxonomy_id INT,
             PRIMARY KEY (object_id, term_taxonomy_id));"
            .replace('@', prefix)
    };
    format!(
        "CREATE DATABASE press; USE press; {}
         CREATE TABLE wp_usermeta (umeta_id INT PRIMARY KEY, user_id INT);
         CREATE TABLE wp_blogs (blog_id INT PRIMARY KEY, domain VARCHAR(20), path VARCHAR(20));
         CREATE TABLE wp_sitemeta (site_id INT, meta_key VARCHAR(20));
         CREATE TABLE wp_wc_order_posts (ID INT PRIMARY KEY, post_type VARCHAR(20));
         INSERT INTO blog_terms VALUES (3, 'Essay'); INSERT INTO blog_term_taxonomy VALUES (4, 3, 'genre')",
        ["blog_", "wp_", "wp_2_"].map(site).concat()
    )
}

/// A folder in which there is no usable configuration yet.
fn beginner() -> Daemon {
    Daemon::new("")
}

#[test]
fn a_new_user_gets_from_a_schema_to_a_first_invalidation() {
    let (mysql, redis, mut daemon) = (Mysql::start(&[]), Redis::start(), beginner());
    mysql.run(SHOP);
    mysql.run(&format!(
        "ALTER TABLE shop.users ADD UNIQUE (email);
         CREATE USER 'new:user' IDENTIFIED BY '{PASSWORD}'; GRANT SELECT ON shop.* TO 'new:user'"
    ));
    let url = format!("mysql://new%3Auser:{PASSWORD}@{}", mysql.server.port.address());
    let made = daemon.cli(&["init", &url]);
    made.expect(0, &["1 of 1 tables", "set BINSWEEP__SOURCE__PASSWORD"]);
    assert!(!format!("{made:?}").contains("rd#"), "{made:?}");
    daemon.write("binsweep.toml", &made.stdout);
    daemon.cli(&["check", "--offline"]).expect(0, &[]);

    daemon.set("cache.main.url", redis.url()).set("source.password", PASSWORD);
    assert_eq!(
        daemon.cli(&["init", &url.replace(&format!(":{PASSWORD}"), "")]).stdout,
        made.stdout
    );
    daemon.cli(&["check"]).expect(1, &["binsweep grants"]);
    mysql.run(daemon.cli(&["grants"]).expect(0, &[]).stdout.trim_end());
    daemon.cli(&["check"]).expect(0, &[]);
    daemon.start();
    redis.fill(["users:1", "users:2", "users:email:ada@example.com"]);
    mysql.run("UPDATE shop.users SET email = 'Ada@Example.com' WHERE id = 1");
    wait_until("the row's keys are deleted", || redis.keys() == set(["users:2"]));

    // Those grants are enough for a replay too.
    daemon.stop();
    redis.fill(["users:1"]);
    daemon.cli(&["replay", "--since", "1h"]).expect(0, &[]);
    assert!(!redis.has("users:1"));
}

#[test]
fn every_preset_passes_check_on_an_awkward_schema_and_names_keys_its_own_way() {
    let (mysql, redis, mut daemon) = (Mysql::start(&[]), Redis::start(), beginner());
    mysql.run(AWKWARD);
    if mysql_since(8.0) {
        mysql.run("CREATE UNIQUE INDEX computed ON go_shop.pairs ((a + b))");
    }
    daemon.set("cache.main.url", redis.url());
    let (user, pair) = (["user_info", "id=1", "mobile=M5"], ["pairs", "a=1", "b=2"]);
    let go_zero = [
        "cache:goShop:userInfo:id:1",
        "cache:userInfo:id:1",
        "cache:goShop:userInfo:mobile:M5",
        "cache:userInfo:mobile:M5",
        "cache:goShop:userInfo:mobile:{M5 true}",
        "cache:userInfo:mobile:{M5 true}",
    ];
    let cacheops = [
        "conj:pairs:",
        "conj:pairs:*&*",
        "conj:pairs:a=1",
        "conj:pairs:b=2",
        "conj:pairs:a=1&b=2",
        "conj:pairs:b=2&a=1",
    ];
    let rails = [
        "pairs/[2, 1]",
        r"pairs/\[2, 1\][-/]*",
        r"*/pairs/\[2, 1\]",
        r"*/pairs/\[2, 1\][-/]*",
        "pairs/query-*",
        "*/pairs/query-*",
    ];
    let spring = ["pairs::SimpleKey [2, 1]", "pairs::SimpleKey [2,1]", "pairs::SimpleKey []"];
    let token = ["tokens", "id=0123456789abcdef"];
    let typed = [
        "typed",
        "id=0a1b2c3d00004000800000000000abcd",
        "line_2b=x",
        "day=2026-03-01",
        "at=2026-03-01 09:30:00.120000",
        "is_on=1",
        "price=3",
    ];
    let presets: [(&str, &[&str], &[&str]); 11] = [
        ("django", &user, &[":1:user_info:1", ":1:user_info:mobile:M5"]),
        ("django-cachalot", &["journal"], &[":1:202e89fbbffc802e60c47d26d7f02a9313649a57"]),
        ("django-cacheops", &pair, &cacheops),
        ("go-zero", &user, &go_zero),
        ("laravel", &pair, &["laravel-database-laravel-cache-pairs:2:1"]),
        ("mybatis", &["journal"], &["journal"]),
        ("rails", &pair, &rails),
        ("redisson", &user, &["user_info"]),
        ("spring", &pair, &spring),
        (
            "spring",
            &token,
            &["tokens::30313233-3435-3637-3839-616263646566", "tokens::SimpleKey []"],
        ),
        ("plain", &user, &["user_info:1", "user_info:mobile:m5"]),
    ];
    let url = format!("{}/go_shop", mysql.url());
    let explain = |preset: &str, change: &[&str]| {
        let made = daemon.cli(&["init", &url, "--preset", preset]);
        daemon.write("binsweep.toml", &made.expect(0, &[]).stdout);
        daemon.cli(&["check", "--offline"]).expect(0, &[]);
        daemon.cli(&["check"]).expect(0, &[]);
        let report = daemon.cli(&[&["explain", "--json"], change].concat()).expect(0, &[]).json();
        let actions = report["rules"][0]["actions"].as_array().unwrap();
        set(actions.iter().map(|it| it["key"].as_str().unwrap()))
    };
    for (preset, change, keys) in presets {
        assert_eq!(explain(preset, change), set(keys.iter().copied()), "{preset}");
    }
    let go_zero = [
        "cache:typed:line2B:{x true}",
        "cache:typed:at:2026-03-01 09:30:00.12 +0000 UTC",
        "cache:typed:day:isOn:2026-03-01 00:00:00 +0000 UTC:1",
        "cache:typed:day:isOn:2026-03-01 00:00:00 +0000 UTC:true",
        "cache:typed:price:*",
    ];
    let made = explain("go-zero", &typed);
    assert!(made.is_superset(&set(go_zero)), "{made:?}");

    let report = daemon.cli(&["init", &url, "--json"]).expect(0, &[]).json();
    let tables = report["tables"].as_array().unwrap();
    let of = |name: &str| tables.iter().find(|it| it["table"] == format!("go_shop.{name}"));
    // A cascade into `orders` is sifted, and one into `profiles` gives exact keys.
    for (table, is_purged) in [("calls", true), ("orders", false), ("profiles", false)] {
        assert_eq!(of(table).unwrap()["rule"]["accepts_purges"], is_purged, "{table}");
    }
    assert_eq!(of("tokens").unwrap()["rule"]["keys"], json!(["tokens:{hex(id)}"]));
    assert_eq!(of("journal").unwrap()["rule"], json!(null));
    assert_eq!((of("names"), of("_orders_gho")), (None, None));
    assert_eq!(tables.iter().filter(|it| !it["rule"].is_null()).count(), 8);
    let file = report["file"].as_str().unwrap();
    assert!(file.contains("#   a key update in go_shop.user_info"), "{file}");
    assert_eq!(file.contains("computed gives no key"), mysql_since(8.0) && !is_mariadb());
}

#[test]
fn the_wordpress_preset_keeps_sites_apart_and_knows_every_taxonomy() {
    let (mysql, redis, mut daemon) = (Mysql::start(&[]), Redis::start(), beginner());
    mysql.run(&wordpress_tables());
    let made = daemon.cli(&["init", &mysql.url(), "--preset", "wordpress"]);
    made.expect(0, &["press.wp_wc_order_posts has no rule", "21 of 22 tables"]);
    daemon.write("binsweep.toml", &made.stdout);
    daemon.set("cache.main.url", redis.url()).set("second_delete.delay", "50ms");
    daemon.cli(&["check"]).expect(0, &[]);
    daemon.start_and_find_caches();

    let edits: [(&str, &[&str]); 9] = [
        ("INSERT INTO wp_wc_order_posts VALUES (7, 'post')", &[]),
        (
            "INSERT INTO blog_posts VALUES (7, 'post')",
            &["blog:posts:7", "blog:timeinfo:lastpostdate-gmt"],
        ),
        ("INSERT INTO wp_posts VALUES (7, 'post')", &["1:posts:7"]),
        ("INSERT INTO wp_2_posts VALUES (7, 'post')", &["2:posts:7"]),
        ("INSERT INTO wp_usermeta VALUES (1, 7)", &[":user_meta:7"]),
        ("INSERT INTO wp_2_options VALUES (1, 'shop:banner')", &["2:options:shop-banner"]),
        ("INSERT INTO wp_2_options VALUES (2, 'blogname')", &[":site-details:2"]),
        ("INSERT INTO blog_term_relationships VALUES (7, 4)", &["blog:genre_relationships:7"]),
        ("UPDATE blog_terms SET name = 'Poem'", &["blog:terms:3", "blog:genre_relationships:7"]),
    ];
    let all = Vec::from_iter(edits.iter().flat_map(|(_, keys)| keys.iter().copied()));
    for (edit, deleted) in edits {
        redis.fill(all.clone());
        mysql.run(&format!("USE press; {edit}"));
        daemon.wait_until_settled(&mysql);
        let others = all.iter().copied().filter(|key| !deleted.contains(key));
        assert_eq!(redis.keys(), set(others), "{edit}");
    }

    // WP_REDIS_PREFIX runs straight into the site's own prefix.
    let salted = Redis::start();
    salted.fill(all.iter().map(|key| format!("salt{key}")));
    let learnt = daemon.cli(&["init", &mysql.url(), "--cache", &salted.url()]);
    learnt.expect(0, &["prefix = \"salt\"", "\"2:posts:{ID}\"", "SELECT taxonomy FROM `blog_"]);
}

#[test]
fn a_cache_tells_the_prefix_of_an_orm_and_the_filters_that_cacheops_has_seen() {
    let (mysql, redis, daemon) = (Mysql::start(&[]), Redis::start(), beginner());
    mysql.run(SHOP);
    let init =
        |preset| daemon.cli(&["init", &mysql.url(), "--cache", &redis.url(), "--preset", preset]);
    redis.fill(["session:1"]);
    init("django-cachalot").expect(1, &["none of the 1 keys"]);
    init("django-cacheops").expect(1, &["none of the 1 keys"]);

    redis.fill([&format!("site:2:{}", "5e".repeat(20)), "site:conj:users:name=R&D=1&id=7"]);
    init("django-cachalot").expect(0, &["prefix = \"site:2:\"", "table = \"shop.*\""]);
    let made = init("django-cacheops");
    made.expect(0, &["prefix = \"site:\"", "name)}&id={id}\""]);
    assert_eq!(made.stdout.matches("}&").count(), 1, "{}", made.stdout);
}

#[test]
fn each_mistake_names_its_fix_and_no_password() {
    let certificates = Certificates::for_names(&["127.0.0.1"]);
    let options = [("ca", "ca.pem"), ("cert", "server.pem"), ("key", "server.key")]
        .map(|(option, file)| format!("--ssl-{option}={}", certificates.path(file)));
    let (mysql, daemon) = (Mysql::start(&options.each_ref().map(String::as_str)), beginner());
    mysql.run(SHOP);
    mysql.run(
        "CREATE DATABASE blog; CREATE TABLE blog.tags (id INT PRIMARY KEY);
         CREATE TABLE blog.posts (id INT PRIMARY KEY, user_id INT,
             FOREIGN KEY (user_id) REFERENCES shop.users (id) ON DELETE SET NULL);
         CREATE USER writer REQUIRE SSL; GRANT SELECT ON blog.* TO writer",
    );
    let (address, ca) = (mysql.server.port.address(), certificates.path("ca.pem"));
    let refusals = [
        (format!("postgres://a:hunter2@{address}"), 2, "mysql://"),
        (format!("mysql://:hunter2@{address}"), 2, "names no account"),
        (format!("mysql://root:hunter2@{address}"), 1, "Access denied"),
        (format!("mysql://root@{address}/sh'op"), 1, "check the schema's name"),
    ];
    for (url, status, phrase) in refusals {
        let outcome = daemon.cli(&["init", &url]);
        outcome.expect(status, &[phrase, "fix:"]);
        assert!(outcome.stdout.is_empty() && !outcome.stderr.contains("hunter2"), "{outcome:?}");
    }
    daemon.cli(&["init", &mysql.url(), "--preset", "cobol"]).expect(2, &["go-zero"]);

    let url = format!("mysql://writer@{address}");
    daemon.cli(&["init", &url, "--tls"]).expect(1, &["TLS failed"]);
    let made = daemon.cli(&["init", &url, "--ca-file", &ca]);
    made.expect(0, &["tls = { ca_file", "blog.posts has no rule: shop.users cascades", "1 of 2"]);
    daemon.write("binsweep.toml", &made.stdout);
    daemon.cli(&["check", "--offline"]).expect(0, &[]);
}
