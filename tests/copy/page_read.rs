//! Setting up page read, and when it is chosen.

use crate::support::{Cluster, Fault, Proxy, Scene, assert_contains};

const TABLE: &str = "CREATE TABLE t AS SELECT n, 'row ' || n AS name FROM generate_series(1, 50000) n";

#[test]
fn it_is_chosen_once_set_up_and_granted_and_until_removed() {
    let scene = Scene::new(TABLE);
    scene.vacuum("t");
    let admin = scene.cluster.url(&scene.name);
    let setup =
        |arguments: &[&str]| scene.decant(&[&["setup", "page-read", &admin], arguments].concat()).run().succeeds();
    let path = |why: &str| scene.copy(&["t"]).ends(0, &[why]).table()["read_path"].clone();

    scene.copy(&["t", "--read", "pages"]).ends(1, &["page read is not available: it is not set up"]);
    scene.decant(&["setup", "page-read", &scene.url()]).run().ends(1, &["needs a superuser", "--print"]);
    let script = setup(&["--print"]).stdout;
    assert_eq!(path("not set up"), "copy");
    scene.sql(&script);
    assert_eq!(path("this role may not use it"), "copy");
    setup(&["--grant", &scene.name]);
    setup(&[]);
    assert_eq!(path("0 by COPY"), "pages");
    scene.assert_same("SELECT * FROM t");
    setup(&["--remove"]);
    setup(&["--remove"]);
    assert_eq!(path("not set up"), "copy");
    assert_eq!(
        scene.rows("SELECT to_regnamespace('_decant'), count(*) FROM pg_extension WHERE extname = 'pageinspect'"),
        ["NULL|0"]
    );
}

#[test]
fn someone_elses_pageinspect_is_used_and_left() {
    let scene =
        Scene::new(&format!(r#"{TABLE}; CREATE SCHEMA "my tools"; CREATE EXTENSION pageinspect SCHEMA "my tools""#));
    scene.set_up_page_read();
    scene.vacuum("t");
    scene.copy(&["t", "--read", "pages"]).ends(0, &["0 by COPY"]);
    scene.decant(&["setup", "page-read", &scene.cluster.url(&scene.name), "--remove"]).run().succeeds();
    assert_eq!(scene.rows("SELECT count(*) FROM pg_extension WHERE extname = 'pageinspect'"), ["1"]);
}

#[test]
fn only_changed_pages_and_those_with_long_values_go_to_copy() {
    let scene = Scene::new(&format!("{TABLE}; INSERT INTO t VALUES (0, repeat('long', 100000))"));
    scene.set_up_page_read();
    scene.vacuum("t");
    scene.sql("DELETE FROM t WHERE n IN (1, 20000, 40000)");
    let pages: u64 = scene.rows("SELECT pg_relation_size('t') / 8192")[0].parse().unwrap();
    for (arguments, by_copy, query) in
        [(&["t"][..], 4, "SELECT n, md5(name) FROM t"), (&["t", "--exclude", "name"], 3, "SELECT n FROM t")]
    {
        let table = scene.copy(arguments).succeeds().table();
        assert_eq!((&table["pages_decoded"], &table["pages_by_copy"]), (&(pages - by_copy).into(), &by_copy.into()));
        scene.assert_same(query);
    }
}

#[test]
fn values_that_are_compressed_in_line_are_decoded() {
    // Some builds of older versions lack lz4.
    let cluster = Cluster::of_version(18);
    let scene = Scene::on(
        &cluster,
        "",
        "CREATE TABLE t (a text COMPRESSION pglz, b text COMPRESSION lz4, c int[] COMPRESSION lz4);
         INSERT INTO t SELECT repeat(md5(n::text), 99 + n), repeat(n || 'é', 2000 + n), array_fill(n, ARRAY[900 + n])
         FROM generate_series(1, 300) n",
    );
    scene.set_up_page_read();
    scene.vacuum("t");
    let methods = "SELECT DISTINCT pg_column_compression(a), pg_column_compression(b), pg_column_compression(c) FROM t";
    assert_eq!(scene.rows(methods), ["pglz|lz4|lz4"]);
    scene.copy(&["t", "--read", "pages"]).ends(0, &[" 0 by COPY"]);
    scene.assert_same("SELECT md5(a), md5(b), md5(array_to_string(c, ',')) FROM t");
}

#[test]
fn each_fallback_gives_its_reason() {
    let scene = Scene::new(&format!(
        "{TABLE}; CREATE VIEW v AS TABLE t; CREATE TABLE docs (doc xml); CREATE TABLE thinner (a int, b int); \
         ALTER TABLE thinner DROP a"
    ));
    scene.set_up_page_read();
    for (arguments, why) in [
        (&["t", "--where", "n > 1"][..], "--where"),
        (&["t", "--cast", "n=text"], "column \"n\""),
        (&["t", "--read", "copy"], "--read copy"),
        (&["v"], "no heap pages"),
        (&["docs"], "column \"doc\""),
        (&["thinner"], "dropped columns"),
    ] {
        let table = scene.copy(arguments).succeeds().table();
        assert_eq!(table["read_path"], "copy");
        assert_contains(table["reasons"].to_string().replace('\\', ""), why);
    }
    // From version 16 on, a table can end in empty pages, which count as decoded.
    let with_rows = scene.rows("SELECT count(DISTINCT (ctid::text::point)[0]) FROM t").remove(0);
    scene.copy(&["t"]).ends(0, &[&format!(" decoded, {with_rows} by COPY"), "not yet vacuumed"]);
    scene.assert_same("SELECT * FROM t");
}

#[test]
fn a_refusal_in_the_middle_of_a_table_falls_back_to_copy() {
    let scene = Scene::new(TABLE);
    scene.set_up_page_read();
    scene.vacuum("t");
    let proxy = Proxy::start(scene.cluster.port, Fault::Hold, 0, 1);
    let running = scene.copy_from(&scene.url_at(proxy.port), &["t", "--fetch-size", "128KiB"]).spawn();
    proxy.wait_until_holding();
    scene.sql("GRANT SELECT ON t TO PUBLIC");
    proxy.release();
    let table = running.finish().succeeds().table();
    assert!(table["pages_decoded"] != 0 && table["pages_by_copy"] != 0, "{table}");
    scene.assert_same("SELECT * FROM t");
}
