//! Finding changes by a watermark column.

use crate::support::Scene;

const EVENTS: &str = "
    CREATE TABLE events (id int PRIMARY KEY, v text, stamp timestamp); CREATE INDEX ON events (stamp);
    INSERT INTO events SELECT n, 'old', timestamp '2020-01-01' + n * interval '1 s' FROM generate_series(1, 1000) n;
    CREATE VIEW a_view AS TABLE events";
const KEEP: [&str; 5] = ["events=t", "--watermark", "stamp", "--deletes", "keep"];
const VIEW: [&str; 5] = ["a_view=t", "--watermark", "stamp", "--key", "id"];
const APPEND: [&str; 5] = ["a_view=t", "--watermark", "stamp", "--mode", "append"];

fn loaded(options: &[&str]) -> Scene<'static> {
    let scene = Scene::alone(EVENTS);
    scene.copy(options).succeeds();
    scene
}

#[track_caller]
fn after(scene: &Scene, change: &str, options: &[&str]) -> String {
    scene.sql(change);
    let merged = scene.copy(options).merged();
    scene.assert_same_as("TABLE events", "FROM t");
    merged.split_once(": ").unwrap().1.to_owned()
}

#[test]
fn equal_null_and_future_stamps_are_neither_missed_nor_doubled() {
    for options in [KEEP, VIEW, APPEND] {
        let scene = loaded(&options);
        let add = |id: u32, stamp: &str| {
            after(&scene, &format!("INSERT INTO events VALUES ({id}, 'new', {stamp})"), &options)
        };
        assert_eq!(add(2001, "(SELECT max(stamp) FROM events)"), "read 2, +1 ~0 -0");
        assert_eq!(add(2002, "NULL"), "read 3, +1 ~0 -0");
        assert_eq!(add(2003, "'2999-01-01'"), "read 4, +1 ~0 -0");
        assert_eq!(add(2004, "'infinity'"), "read 5, +1 ~0 -0");
        assert_eq!(add(2005, "'2021-01-01'"), "read 6, +1 ~0 -0");
        let before = std::fs::read(scene.path("out.duckdb")).unwrap();
        assert_eq!(scene.copy(&options).merged().split_once(": ").unwrap().1, "read 4, +0 ~0 -0");
        assert!(before == std::fs::read(scene.path("out.duckdb")).unwrap());
    }
}

#[test]
fn a_commit_after_later_stamps_were_copied_arrives() {
    for (options, is_prepared) in [(KEEP, false), (VIEW, true), (APPEND, false)] {
        let scene = loaded(&options);
        let mut late = scene.connect();
        // It has not even written yet, so it has no transaction id.
        late.batch_execute("BEGIN; SELECT 1").unwrap();
        after(&scene, "INSERT INTO events VALUES (2002, 'early', '2022-01-01')", &options);
        late.batch_execute("INSERT INTO events VALUES (2001, 'late', '2021-01-01')").unwrap();
        late.batch_execute(if is_prepared { "PREPARE TRANSACTION 'late'" } else { "" }).unwrap();
        after(&scene, "", &options);
        late.batch_execute(if is_prepared { "COMMIT PREPARED 'late'" } else { "COMMIT" }).unwrap();
        assert_eq!(after(&scene, "", &options), "read 3, +1 ~0 -0");
        assert_eq!(after(&scene, "", &options), "read 1, +0 ~0 -0");
    }
}

#[test]
fn the_mark_advances_on_a_source_that_is_never_quiet() {
    let scene = Scene::alone(EVENTS);
    let mut sessions = [scene.connect(), scene.connect()];
    let reads = [0, 1, 0].map(|turn| {
        sessions[turn].batch_execute("BEGIN; SELECT 1").unwrap();
        sessions[1 - turn].batch_execute("ROLLBACK").unwrap();
        scene.copy(&VIEW).succeeds().table()["rows_read"].clone()
    });
    assert_eq!(reads, [1000, 1000, 1]);
}

#[test]
fn a_backdated_insert_and_a_delete_are_both_noticed() {
    for options in [&VIEW[..], &KEEP[..3]] {
        let scene = loaded(options);
        let merged = after(
            &scene,
            "INSERT INTO events VALUES (0, 'backdated', '1999-01-01'); DELETE FROM events WHERE id = 5",
            options,
        );
        assert!(merged.ends_with("+1 ~0 -1"), "{merged}");
    }
}

#[test]
fn a_later_scan_finds_what_an_index_alone_could_not() {
    let scene = loaded(&KEEP);
    scene.sql(
        "UPDATE events SET v = 'unstamped' WHERE id = 1; UPDATE events SET v = 'new', stamp = '2021-01-01' \
        WHERE id = 2",
    );
    assert_eq!(scene.copy(&KEEP).ends(0, &["from 2020-01-01 00:16:40 on"]).merged(), "incremental: read 2, +0 ~1 -0");
    assert_eq!(after(&scene, "", &KEEP[..3]), "read 2, +0 ~2 -0");
}

#[test]
fn a_view_needs_a_watermark_and_is_reloaded_when_redefined() {
    let scene = loaded(&VIEW);
    scene.sql("CREATE OR REPLACE VIEW a_view AS SELECT id, upper(v) AS v, stamp FROM events");
    assert!(scene.copy(&VIEW).merged().starts_with("full"));
    scene.assert_same_as("TABLE a_view", "FROM t");
    assert_eq!(scene.copy(&["a_view=t", "--key", "id"]).ends(0, &["--watermark"]).table()["mode"], "full");
    scene.copy(&["a_view=t", "--mode", "append"]).ends(2, &["needs a key or a watermark"]);
    scene.copy(&["a_view=t", "--watermark", "stamps"]).ends(2, &["did you mean stamp?"]);
}

#[test]
fn append_with_no_key_keeps_identical_rows_apart() {
    let append = ["t", "--mode", "append", "--watermark", "batch"];
    let scene = Scene::alone("CREATE TABLE t (v text, batch int); INSERT INTO t VALUES ('a', 1), ('b', 2), ('b', 2)");
    scene.copy(&append).succeeds();
    scene.sql("INSERT INTO t VALUES ('b', 2), ('c', 3); DELETE FROM t WHERE v = 'a'");
    assert_eq!(scene.copy(&append).merged(), "append: read 4, +2 ~0 -0");
    assert_eq!(scene.copy(&append).merged(), "append: read 1, +0 ~0 -0");
    assert_eq!(scene.target_rows("SELECT string_agg(v, '' ORDER BY v) FROM t"), ["abbbc"]);
    scene.sql("DROP TABLE t; CREATE TABLE t (v text, batch int); INSERT INTO t VALUES ('d', 1), ('e', 7), ('f', 2)");
    assert_eq!(scene.copy(&[&append[..], &["--where", "v <> 'f'"]].concat()).merged(), "append: read 2, +2 ~0 -0");
    assert_eq!(scene.copy(&append).merged(), "append: read 3, +1 ~0 -0");
    scene.sql("ALTER TABLE t ADD more int DEFAULT 1");
    scene.copy(&append).ends(1, &["has new columns", "--exclude"]);
}

#[test]
fn a_source_that_starts_its_stamps_again_is_read_whole() {
    for options in [KEEP, APPEND] {
        let scene = loaded(&options);
        scene
            .sql("TRUNCATE events; INSERT INTO events VALUES (2001, 'new', '2001-01-01'), (2002, 'new', '2002-01-01')");
        assert!(scene.copy(&options).merged().ends_with("read 2, +2 ~0 -0"));
        assert!(scene.copy(&options).merged().ends_with("read 1, +0 ~0 -0"));
    }
}
