//! Rules about how many rows changed.

use super::{Plans, noting};
use crate::support::{Scene, assert_contains};

const SOURCE: &str = "CREATE TABLE a AS SELECT n AS id, 0 AS v, n AS stamp FROM generate_series(1, 1000) n; ALTER TABLE a ADD PRIMARY KEY (id);
    CREATE TABLE b (LIKE a INCLUDING ALL); INSERT INTO b TABLE a; CREATE INDEX ON b (stamp)";

#[test]
fn a_skip_shows_its_numbers_releases_successors_and_loses_no_change() {
    let toml = format!(
        "[heuristics.few]\nthreshold = 5\n[tasks.a]\ncopy = 'a'\nheuristics = {{ task = 'few' }}\n{}",
        noting("next", "reads = 'a'")
    );
    Plans::on_both(SOURCE, &toml, |plans| {
        assert_contains(plans.run().task("a")["reasons"].to_string(), "ignored, as this load is full");
        for (change, rows) in [
            ("", 0),
            ("INSERT INTO a VALUES (0); DELETE FROM a WHERE id = 1", 2),
            ("UPDATE a SET v = 1 WHERE id IN (2, 3)", 4),
        ] {
            plans.source().sql(change);
            let run = plans.run();
            assert_eq!(run.statuses(), "a=skipped next=completed");
            assert_eq!(
                run.task("a")["reason"],
                format!("skipped, as heuristic few found {rows} changed row(s); the threshold is 5")
            );
        }
        plans.source().sql("DELETE FROM a WHERE id = 9");
        assert_eq!(plans.run().task("a")["reason"], "1 inserted, 2 updated, 2 deleted");
        plans.assert_same("SELECT * FROM a");
    });
}

#[test]
fn a_ratio_is_judged_before_auto_picks_a_mode_and_a_rule_can_be_inactive() {
    let toml = |more: &str| {
        format!(
            "[tasks.a]\ncopy = 'a'\nheuristics = 'most'\n[heuristics.most]\nmeasure = 'ratio'\nthreshold = 60\n{more}"
        )
    };
    let plans = Plans::of(Scene::alone(SOURCE), false, &toml(""));
    plans.run();
    plans.source().sql("UPDATE a SET v = 1 WHERE id <= 500");
    assert_contains(
        plans.run().task("a")["reason"].to_string(),
        "500 changed row(s), 50% of the target's 1000; the threshold is 60%",
    );
    plans.write(&toml("target_sql = 'select count(*) / 2 from a'"));
    assert_eq!(plans.run().table()["mode"], "full");
    for (more, status) in [
        ("", "a=skipped"),
        ("active = false", "a=completed"),
        ("changed_sql = 'select count(*) from b'", "a=completed"),
    ] {
        plans.write(&toml(more));
        assert_eq!(plans.run().statuses(), status, "{more}");
    }
    // Other columns mean a full load, which no rule holds back.
    plans.write(&toml(""));
    plans.source().sql("ALTER TABLE a ADD more int");
    assert_eq!(plans.run().statuses(), "a=completed");
}

#[test]
fn rows_that_a_watermark_reads_again_are_no_change() {
    let toml = "[heuristics.any]\n[tasks.b]\ncopy = 'b'\nwatermark = 'stamp'\ndeletes = 'keep'\nheuristics = 'any'";
    Plans::on_both(SOURCE, toml, |plans| {
        plans.run();
        assert_eq!(plans.run().statuses(), "b=skipped");
        plans.source().sql("UPDATE b SET v = 1 WHERE id = 1000");
        assert_eq!(plans.run().task("b")["reason"], "0 inserted, 1 updated, 0 deleted");
    });
}

#[test]
fn a_command_counts_the_changes_in_several_tables_since_its_last_success() {
    let rule = |combine: &str| {
        format!(
            "[heuristics.{combine}]\ncombine = '{combine}'\nthreshold = 4\n[tasks.{combine}]\nsql = 'select 1'\nreads = ['a', 'b']\nheuristics = '{combine}'\n"
        )
    };
    Plans::on_both(
        SOURCE,
        &format!("[tasks.all]\ncopy = '*'\n{}", ["sum", "max", "average", "min"].map(rule).concat()),
        |plans| {
            let after = |change: &str| {
                plans.source().sql(change);
                plans.run().statuses().replace("all.a=completed all.b=completed ", "")
            };
            assert_eq!(after(""), "sum=completed max=completed average=completed min=completed");
            assert_eq!(
                after("DELETE FROM a WHERE id <= 3; DELETE FROM b WHERE id = 1"),
                "sum=completed max=skipped average=skipped min=skipped"
            );
            assert_eq!(after("DELETE FROM a WHERE id <= 4"), "sum=skipped max=completed average=skipped min=skipped");
            assert_eq!(after("DELETE FROM a WHERE id <= 7"), "sum=completed max=skipped average=completed min=skipped");
            assert_contains(plans.run().task("min")["reason"].to_string(), "1 changed row(s), the min of 7, 1");
            assert!(after("ALTER TABLE b ADD more int").ends_with("min=completed"));
        },
    );
}

#[test]
fn if_a_driver_falls_short_no_member_of_its_group_runs() {
    let toml = "[heuristics.any]\n[tasks.a]\ncopy = 'a'\n[tasks.b]\ncopy = 'b'\nheuristics = 'any'\n[groups.g]\ntasks = ['a', 'b']\ndrivers = 'b'\nparallel = false";
    let plans = Plans::of(Scene::alone(SOURCE), false, toml);
    plans.run();
    plans.source().sql("UPDATE a SET v = 1 WHERE id = 1");
    let run = plans.run();
    assert_eq!(run.statuses(), "a=skipped b=skipped");
    assert_contains(
        run.task("a")["reason"].to_string(),
        "b, a driver of the group g, falls short: heuristic any found 0 changed row(s)",
    );
    plans.source().sql("UPDATE b SET v = 1 WHERE id = 1");
    assert_eq!(plans.run().statuses(), "a=completed b=completed");
    plans.assert_same("SELECT * FROM a");
}

#[test]
fn rules_decide_on_rebuilding_indexes_and_override_the_analyze_frequency() {
    let toml = |more: &str| format!("[heuristics.ten]\nthreshold = 10\n[tasks.a]\ncopy = 'a'\nindex = '(v)'\n{more}");
    let plans = Plans::of(Scene::alone(SOURCE), true, &toml("analyze_frequency = 7"));
    plans.run();
    let steps = |more: &str, rows: u32| {
        plans.write(&toml(more));
        plans.source().sql(&format!("UPDATE a SET v = v + 1 WHERE id <= {rows}"));
        plans.run().steps()[2..].join(" ")
    };
    assert_eq!([steps("analyze_frequency = 7", 200), steps("analyze_frequency = 0", 1)], ["", "analyze"]);
    let rules = "heuristics = { index = 'ten', analyze = 'ten' }";
    assert_eq!(steps(&format!("{rules}\nanalyze_frequency = 0"), 9), "");
    assert_eq!(steps(&format!("{rules}\nanalyze_frequency = 7"), 10), "query_indexes analyze");
    assert_eq!(plans.pair.indexes("a"), ["UNIQUE a_pkey (id)", "a_v_idx (v)"]);
}
