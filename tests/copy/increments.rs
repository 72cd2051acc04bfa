//! Merging the changes that transaction ids show.

use crate::support::{Cluster, Scene};

const TABLE: &str =
    "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t SELECT n, 'old' FROM generate_series(1, 1000) n";

/// A scene whose table `t` has had its first load.
fn loaded(setup: &str, options: &[&str]) -> Scene<'static> {
    let scene = Scene::alone(setup);
    assert_eq!(scene.copy(&[&["t"], options].concat()).succeeds().table()["mode"], "full");
    scene
}

/// Makes a change, copies, and checks that the target is equal.
#[track_caller]
fn after(scene: &Scene, change: &str, options: &[&str]) -> String {
    scene.sql(change);
    let merged = scene.copy(&[&["t"], options].concat()).merged();
    let filter = options.iter().position(|option| *option == "--where").map_or("true", |place| options[place + 1]);
    scene.assert_same_as(&format!("SELECT * FROM t WHERE {filter}"), "FROM t");
    merged
}

#[test]
fn inserts_updates_deletes_and_changed_keys_are_mirrored() {
    let scene = loaded(TABLE, &[]);
    for (change, merged) in [
        ("INSERT INTO t VALUES (0, NULL); UPDATE t SET v = 'new' WHERE id < 3", "read 3, +1 ~2 -0"),
        ("DELETE FROM t WHERE id IN (7, 1000)", "read 0, +0 ~0 -2"),
        ("UPDATE t SET id = -2000000000 WHERE id = 5", "read 1, +1 ~0 -1"),
        ("DELETE FROM t WHERE id = 8; INSERT INTO t VALUES (5000, 'x')", "read 1, +1 ~0 -1"),
        ("DELETE FROM t WHERE id = 9; INSERT INTO t VALUES (9, 'again')", "read 1, +0 ~1 -0"),
        ("BEGIN; SAVEPOINT s; UPDATE t SET v = 'saved' WHERE id = 10; RELEASE s; COMMIT", "read 1, +0 ~1 -0"),
        ("DELETE FROM t WHERE id % 2 = 1", "read 0, +0 ~0 -498"),
    ] {
        assert_eq!(after(&scene, change, &[]), format!("incremental: {merged}"), "{change}");
    }
    scene.sql("DELETE FROM t");
    scene.copy(&["t"]).ends(1, &["--allow-empty"]);
    assert_eq!(after(&scene, "", &["--allow-empty"]), "incremental: read 0, +0 ~0 -501");
}

#[test]
fn when_nothing_changed_the_file_is_untouched() {
    let scene = loaded(&format!("{TABLE}; CREATE TABLE other (n int)"), &[]);
    let before = std::fs::read(scene.path("out.duckdb")).unwrap();
    scene.sql("INSERT INTO other VALUES (1); BEGIN; UPDATE t SET v = 'undone'; ROLLBACK");
    scene.sql("VACUUM FREEZE t");
    assert_eq!(scene.copy(&["t"]).merged(), "incremental: read 0, +0 ~0 -0");
    scene.copy(&["t", "--dry-run"]).ends(0, &["Nothing was written"]);
    assert!(before == std::fs::read(scene.path("out.duckdb")).unwrap());
}

#[test]
fn a_late_commit_arrives() {
    let scene = loaded(TABLE, &[]);
    let mut late = scene.connect();
    late.batch_execute("BEGIN; INSERT INTO t VALUES (-1, 'late'); UPDATE t SET v = 'late' WHERE id = 1").unwrap();
    after(&scene, "INSERT INTO t VALUES (-2, 'early')", &[]);
    late.batch_execute("COMMIT").unwrap();
    assert!(after(&scene, "", &[]).starts_with("incremental"));
}

#[test]
fn auto_reloads_where_that_is_cheaper_or_needed_and_says_why() {
    let scene =
        loaded(&format!("CREATE TYPE mood AS ENUM ('sad'); {TABLE}; ALTER TABLE t ADD m mood DEFAULT 'sad'"), &[]);
    for (change, why) in [
        ("UPDATE t SET v = 'new' WHERE id <= 500", "a reload is quicker (500 of 1000)"),
        ("VACUUM FULL t", "truncated or rewritten"),
        ("ALTER TYPE mood RENAME VALUE 'sad' TO 'glad'", "the columns"),
        ("ALTER TABLE t DROP m; ALTER TABLE t ADD m mood", "the columns"),
        ("ALTER TABLE t ALTER v TYPE varchar", "the columns"),
        ("ALTER TABLE t DROP CONSTRAINT t_pkey", "the table has no key"),
        ("ALTER TABLE t ADD PRIMARY KEY (id, v)", "another key, or none"),
    ] {
        scene.sql(change);
        assert_eq!(scene.copy(&["t"]).ends(0, &[why]).table()["mode"], "full", "{change}");
        scene.assert_same("SELECT * FROM t");
    }
    assert_eq!(
        after(&scene, "UPDATE t SET m = 'glad'", &["--mode", "incremental"]),
        "incremental: read 1000, +0 ~1000 -0"
    );
    assert_eq!(after(&scene, "", &["--mode", "full"]), "full: read 1000, +1000 ~0 -0");
    assert_eq!(after(&scene, "", &[]), "incremental: read 0, +0 ~0 -0");
}

#[test]
fn composite_keys_of_any_type_work() {
    let scene = loaded(
        "CREATE TABLE t (code char(5), day date, id uuid, amount numeric(6,2), v int, PRIMARY KEY (code, day, id, \
         amount));
         INSERT INTO t SELECT 'c' || n % 3, date '2020-01-01' + n % 7, md5(n::text)::uuid, n / 4.0, n \
         FROM generate_series(1, 100) n",
        &[],
    );
    scene.sql("UPDATE t SET v = -v WHERE v < 4; DELETE FROM t WHERE v = 50; UPDATE t SET code = 'new' WHERE v = 60");
    assert_eq!(scene.copy(&["t"]).merged(), "incremental: read 4, +1 ~3 -2");
    scene.assert_same("SELECT code::text, day, id, amount, v FROM t");
}

#[test]
fn rows_that_start_or_stop_matching_the_filter_arrive_and_go() {
    let steady = ["--where", "v <> 'gone'"];
    let scene = loaded(&format!("{TABLE}; CREATE TABLE wanted AS SELECT generate_series(1, 100) AS id"), &steady);
    assert_eq!(after(&scene, "UPDATE t SET v = 'gone' WHERE id = 1", &steady), "incremental: read 0, +0 ~0 -1");
    assert_eq!(after(&scene, "UPDATE t SET v = 'back' WHERE id = 1", &steady), "incremental: read 1, +1 ~0 -0");

    let by_subquery = ["--where", "id IN (TABLE wanted)"];
    assert!(after(&scene, "", &by_subquery).starts_with("full"));
    assert_eq!(
        after(&scene, "UPDATE wanted SET id = id + 500 WHERE id <= 2", &by_subquery),
        "incremental: read 2, +2 ~0 -2"
    );
    let keep = [&["t", "--deletes", "keep"], &by_subquery[..]].concat();
    scene.sql("UPDATE wanted SET id = 999 WHERE id = 3; UPDATE t SET v = 'changed while hidden' WHERE id = 3");
    assert_eq!(scene.copy(&keep).merged(), "incremental: read 100, +1 ~0 -0");
    scene.sql("INSERT INTO wanted VALUES (3)");
    assert_eq!(scene.copy(&keep).merged(), "incremental: read 101, +0 ~1 -0");
}

#[test]
fn a_column_that_only_the_filter_uses_counts_as_part_of_the_table() {
    let options = ["t", "--columns", "id", "--where", "f"];
    let scene = loaded(
        "CREATE TABLE t AS SELECT n AS id, n <= 2 AS f, n > 2 AS g FROM generate_series(1, 4) n; \
         ALTER TABLE t ADD PRIMARY KEY (id)",
        &options[1..],
    );
    scene.sql("ALTER TABLE t DROP f; ALTER TABLE t RENAME g TO f");
    scene.copy(&options).succeeds();
    assert_eq!(scene.target_rows("FROM t ORDER BY 1"), ["3", "4"]);
}

#[test]
fn kept_rows_are_not_doubled_by_a_change_of_key() {
    let scene = loaded(TABLE, &["--deletes", "keep"]);
    scene.copy(&["t", "--deletes", "keep", "--key", "id,v"]).ends(1, &["the key was (id) and is now (id, v)"]);
    scene.target_sql("UPDATE t SET v = 'wrong' WHERE id = 1");
    scene.verify(&["t", "--repair", "--key", "v"]).ends(1, &["the key was (id) and is now (v)"]);
    scene.target_sql("INSERT INTO t VALUES (2, 'twin')");
    scene.verify(&["t", "--repair"]).ends(0, &["1 changed, 0 missing and 1 extra"]);
    scene.sql("ALTER TABLE t RENAME id TO new_id");
    for options in [["t", "--deletes", "keep"], ["t", "--mode", "append"]] {
        scene.copy(&options).ends(1, &["can't be recognised"]);
    }
}

#[test]
fn a_key_that_the_source_does_not_enforce_is_checked_over_all_of_it() {
    let by_id = ["t", "--key", "id"];
    let scene = loaded(&TABLE.replace(" PRIMARY KEY", ""), &by_id[1..]);
    assert_eq!(
        after(&scene, "UPDATE t SET v = 'new' WHERE id = 1; DELETE FROM t WHERE id = 2", &by_id[1..]),
        "incremental: read 1, +0 ~1 -1"
    );
    // One repeat and one delete leave the counts equal.
    scene.sql("INSERT INTO t VALUES (7, 'twin'); DELETE FROM t WHERE id = 8");
    for options in [&[][..], &["--deletes", "keep"], &["--mode", "full"]] {
        scene.copy(&[&by_id, options].concat()).ends(1, &["the key (id) = (7) is in 2 rows of the source"]);
    }
    scene.sql("UPDATE t SET id = NULL WHERE v = 'twin'");
    scene.copy(&by_id).ends(1, &["the key (id) = (NULL) holds a NULL"]);
    assert_eq!(scene.target_rows("SELECT count(*), count(DISTINCT v) FROM t"), ["999|2"]);
    scene.copy(&["t", "--mode", "incremental"]).ends(2, &["--mode incremental needs a key"]);
    scene.copy(&["t", "--deletes", "keep"]).ends(2, &["--deletes keep needs a key"]);
}

#[test]
fn a_parents_primary_key_does_not_cover_its_children() {
    let scene = loaded(&format!("{TABLE}; CREATE TABLE child () INHERITS (t)"), &[]);
    assert!(after(&scene, "INSERT INTO child VALUES (2000, 'own')", &[]).starts_with("incremental"));
    assert!(after(&scene, "INSERT INTO child VALUES (1, 'twin')", &[]).starts_with("full"));
    assert!(after(&scene, "DELETE FROM child WHERE id = 1", &[]).starts_with("full"));
    assert!(after(&scene, "", &[]).starts_with("incremental"));
}

#[test]
fn only_partitions_that_changed_cost_a_transfer() {
    let partition =
        |n: u32| format!("CREATE TABLE p{n} PARTITION OF t FOR VALUES FROM ({}) TO ({});", n * 100, n * 100 + 100);
    let scene = loaded(
        &format!(
            "CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY RANGE (id); {}
             INSERT INTO t SELECT n, 'old' FROM generate_series(0, 999) n;
             CREATE TABLE older (v text, id int NOT NULL); INSERT INTO older SELECT 'attached', n \
             FROM generate_series(1000, 1019) n",
            (0..10).map(partition).collect::<String>()
        ),
        &[],
    );
    for (change, merged) in [
        ("UPDATE t SET v = 'new' WHERE id = 150", "read 1, +0 ~1 -0"),
        ("ALTER TABLE t ATTACH PARTITION older DEFAULT", "read 20, +20 ~0 -0"),
        ("TRUNCATE p3; INSERT INTO p3 VALUES (301, 'refilled')", "read 1, +0 ~1 -99"),
        ("VACUUM FULL p4", "read 100, +0 ~100 -0"),
        ("ALTER TABLE t DETACH PARTITION p5", "read 0, +0 ~0 -100"),
        ("REVOKE ALL ON p6 FROM $role; UPDATE t SET v = 'through the parent' WHERE id IN (1, 601)", "read 2, +0 ~2 -0"),
    ] {
        assert_eq!(after(&scene, change, &[]), format!("incremental: {merged}"), "{change}");
    }
}

#[test]
fn keep_never_drops_a_row_even_where_a_reload_is_due() {
    let keep = ["t", "--deletes", "keep"];
    let scene = loaded(TABLE, &keep[1..]);
    scene.sql("DELETE FROM t WHERE id > 10; UPDATE t SET v = 'new' WHERE id = 1");
    assert_eq!(scene.copy(&keep).merged(), "incremental: read 1, +0 ~1 -0");
    assert_eq!(scene.copy(&[&keep[..], &["--mode", "full"]].concat()).merged(), "incremental: read 10, +0 ~0 -0");
    scene.sql(
        "ALTER TABLE t ALTER id TYPE bigint, DROP v, ADD price numeric DEFAULT 1.5; INSERT INTO t VALUES (5000000000)",
    );
    assert_eq!(scene.copy(&keep).merged(), "incremental: read 11, +1 ~10 -0");
    scene.sql("UPDATE t SET price = 1.255 WHERE id = 2");
    scene.copy(&keep).succeeds();
    assert_eq!(scene.target_types("t"), ["id BIGINT", "v VARCHAR", "price DECIMAL(38,3)"]);
    assert_eq!(
        scene.target_rows("FROM t WHERE id IN (1, 2, 11) ORDER BY id"),
        ["1|new|1.500", "2|old|1.255", "11|old|NULL"]
    );
    scene.sql("ALTER TABLE t ALTER price DROP DEFAULT, ALTER price TYPE date USING '2020-01-01'");
    assert_eq!(scene.copy(&keep).ends(1, &["can't take date"]).table()["rows_read"], 0);
    scene.sql("ALTER TABLE t ALTER price TYPE numeric USING 1; TRUNCATE t");
    scene.copy(&keep).succeeds();
    assert_eq!(scene.target_rows("SELECT count(*) FROM t"), ["1001"]);
    scene.copy(&["t", "--allow-empty"]).ends(0, &["kept columns that the source dropped"]);
    assert_eq!(scene.target_types("t").len(), 2);
}

#[test]
fn mirroring_after_keep_or_after_a_delete_by_hand_compares_keys() {
    let scene = loaded(TABLE, &[]);
    scene.sql("DELETE FROM t WHERE id = 1");
    scene.copy(&["t", "--deletes", "keep"]).succeeds();
    scene.target_sql("DELETE FROM t WHERE id = 2");
    assert_eq!(scene.copy(&["t", "--deletes", "keep"]).merged(), "incremental: read 1, +1 ~0 -0");
    assert_eq!(after(&scene, "", &[]), "incremental: read 0, +0 ~0 -1");
    scene.target_sql("DELETE FROM t WHERE id = 3");
    assert_eq!(after(&scene, "DELETE FROM t WHERE id = 4", &[]), "incremental: read 1, +1 ~0 -1");
}

#[test]
fn append_by_key_inserts_only_new_rows() {
    let append = ["t", "--mode", "append"];
    let scene = loaded(TABLE, &append[1..]);
    scene.sql("INSERT INTO t VALUES (0, 'new'); UPDATE t SET v = 'changed' WHERE id = 1; DELETE FROM t WHERE id = 2");
    assert_eq!(scene.copy(&append).merged(), "append: read 2, +1 ~0 -0");
    assert_eq!(scene.copy(&append).merged(), "append: read 0, +0 ~0 -0");
    assert_eq!(scene.target_rows("FROM t WHERE id < 3 ORDER BY id"), ["0|new", "1|old", "2|old"]);
    assert!(after(&scene, "", &[]).starts_with("full"));
}

#[test]
fn a_table_that_the_user_defined_is_updated_in_place() {
    let scene = Scene::alone(TABLE);
    scene.target_sql("CREATE TABLE t (note text, v text, id smallint PRIMARY KEY)");
    scene.copy(&["t"]).succeeds();
    scene.target_sql("UPDATE t SET note = 'mine' WHERE id = 1");
    scene.sql("UPDATE t SET v = 'new' WHERE id = 1; DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (0, 'zero')");
    assert_eq!(scene.copy(&["t"]).ends(0, &["by updating and inserting"]).merged(), "incremental: read 2, +1 ~1 -1");
    assert_eq!(scene.target_rows("FROM t WHERE id < 3 ORDER BY id"), ["NULL|zero|0", "mine|new|1"]);
    scene.sql("INSERT INTO t VALUES (70000, 'too large')");
    scene.copy(&["t"]).ends(1, &["70000", "is unchanged"]);
}

#[test]
fn an_edited_merge_statement_runs() {
    let scene = Scene::alone(TABLE);
    let sql = "UPDATE %TABLE% AS t SET %ASSIGNMENTS% || '!' FROM %STAGING% AS s WHERE %SAME_KEY% ";
    std::fs::write(scene.path("mine.xml"), format!("<SqlQuery name='DUCKDB_UPDATE_MATCHED'>{sql}</SqlQuery>")).unwrap();
    let copy = || scene.copy(&["t", "--sql-templates", "mine.xml"]).merged();
    copy();
    scene.sql("UPDATE t SET v = 'new' WHERE id = 1");
    assert_eq!(copy(), "incremental: read 1, +0 ~1 -0");
    assert_eq!(scene.target_rows("SELECT v FROM t WHERE id = 1"), ["new!"]);
}

#[test]
fn a_file_levels_off_under_merges() {
    let scene = loaded(
        "CREATE TABLE t AS SELECT n AS id, md5(n::text) AS v FROM generate_series(1, 60000) n; \
         ALTER TABLE t ADD PRIMARY KEY (id)",
        &[],
    );
    let merge = |round: u32| {
        scene.sql(&format!("UPDATE t SET v = md5(v) WHERE id % 4 = {round} % 4"));
        assert!(scene.copy(&["t"]).merged().starts_with("incremental"));
        scene.path("out.duckdb").metadata().unwrap().len()
    };
    let sizes: Vec<_> = (0..24).map(merge).collect();
    assert!(sizes[16..].iter().max().unwrap() * 10 <= sizes[..16].iter().max().unwrap() * 11, "{sizes:?}");
    scene.assert_same("SELECT * FROM t");
}

#[test]
fn a_standby_serves_merges_and_its_promotion_forces_a_reload() {
    let primary = Cluster::start();
    let scene = Scene::on(&primary, "", TABLE);
    scene.copy(&["t"]).succeeds();
    scene.sql("UPDATE t SET v = 'new' WHERE id = 1");
    let standby = primary.standby();
    let copy = || scene.copy_from(&scene.url_at(standby.port), &["t"]).run();
    assert_eq!(copy().merged(), "incremental: read 1, +0 ~1 -0");
    standby.run("pg_ctl", &["promote"]);
    assert_eq!(copy().ends(0, &["restored or failed over"]).table()["mode"], "full");
}

#[test]
fn values_that_duckdb_calls_equal_are_still_replaced() {
    for user_defined in ["", "CREATE TABLE t (id int PRIMARY KEY, span interval, x double)"] {
        let scene = Scene::alone(
            "CREATE TABLE t (id int PRIMARY KEY, span interval, x float8); INSERT INTO t VALUES (1, '1 mon', 0)",
        );
        scene.target_sql(user_defined);
        scene.copy(&["t"]).succeeds();
        scene.sql("UPDATE t SET span = '30 days', x = '-0'");
        assert_eq!(scene.copy(&["t", "--deletes", "keep", "--mode", "full"]).merged(), "incremental: read 1, +0 ~1 -0");
        assert_eq!(scene.target_rows("FROM t"), ["1|30 days|-0.0"]);
    }
}
