//! SQL around a task, and in place of its parts.

use super::{Plans, shell};
use crate::support::assert_contains;

const LOG: &str = "CREATE SEQUENCE place; CREATE TABLE log (place int DEFAULT nextval('place'), what text)";
const SOURCE: &str = "CREATE TABLE t AS SELECT n AS id, 2020 + n % 2 AS year, 0 AS v FROM generate_series(1, 10) n; ALTER TABLE t ADD PRIMARY KEY (id)";

fn logged(plans: &Plans) -> Vec<String> {
    let lines = plans.rows("SELECT what FROM log ORDER BY place");
    plans.target_sql("DELETE FROM log");
    lines
}

fn logging(names: &[&str]) -> String {
    names
        .iter()
        .map(|name| format!("[actions.{name}]\nblocks = \"insert into log (what) values ('{name}')\"\n"))
        .collect()
}

#[test]
fn actions_run_before_on_success_on_failure_and_on_restart() {
    let moments = ["before", "success", "failure", "restart"];
    let uses = moments.map(|when| format!("{{ action = '{when}', when = '{when}' }}")).join(", ");
    Plans::on_both("", &(logging(&moments) + &shell("t", "test -e ok", &format!("actions = [{uses}]"))), |plans| {
        plans.target_sql(LOG);
        plans.decant(&["run"]).ends(1, &[]);
        assert_eq!(logged(plans), ["before", "failure"]);
        plans.touch("ok");
        plans.decant(&["restart"]).succeeds();
        assert_eq!(logged(plans), ["restart", "before", "success"]);
    });
}

#[test]
fn blocks_retry_continue_keep_to_their_databases_and_call_functions() {
    let toml = r#"
        [tasks.t]
        copy = "t=My Table"
        actions = { action = "all", when = "success" }
        [actions.all]
        blocks = [
            { sql = "insert into log (what) select case when nextval('tries') < 3 then nextval('tries') * 0 || 'x' else '3' end::int", retries = 1 },
            { sql = "select * from missing", continue_on_fail = true },
            { sql = "insert into log (what) values (getDBType())", databases = "duckdb" },
            { sql = "insert into log (what) values (getDBType() || ' getTableSpace()')", databases = ["PostgreSQL"] },
            "insert into log (what) select getNamedSource() || ' getTableName() ' || count(*) from getTableOwner().getTableName()",
            "getAnalyzeTableStatement(); getTruncateTableStatement()",
        ]
    "#;
    Plans::on_both(SOURCE, toml, |plans| {
        plans.target_sql(&format!("{LOG}; CREATE SEQUENCE tries"));
        let reasons = plans.run().task("t")["reasons"].to_string();
        ["action all, block 1", "trying again", "action all, block 2", "going on without it"]
            .iter()
            .for_each(|part| assert_contains(&reasons, part));
        assert_eq!(
            logged(plans),
            ["3", if plans.is_postgres { "postgresql pg_default" } else { "duckdb" }, "target my table 10"]
        );
        assert_eq!(plans.rows("SELECT count(*) FROM \"my table\""), ["0"]);
    });
}

#[test]
fn a_truncate_action_reloads_one_year_in_one_step() {
    let toml = |year: u32, more: &str| {
        format!(
            "[parameters]\nYEAR = {year}\n[tasks.t]\ncopy = 't'\nwhere = 'year = @DAC_YEAR'\nactions = {{ action = 'year', when = 'truncate', load = 'full' }}\n\
             [actions.year]\nblocks = [{{ sql = 'select * from missing', continue_on_fail = true, retries = 1 }}, 'delete from getTableName() where year = @DAC_YEAR', {more}]"
        )
    };
    Plans::on_both(SOURCE, &toml(2020, ""), |plans| {
        plans.run();
        plans.write(&toml(2021, ""));
        plans.run();
        plans.source().sql("UPDATE t SET v = 1; DELETE FROM t WHERE id < 3");
        let by_year = || plans.rows("SELECT year, count(*), max(v) FROM t GROUP BY 1 ORDER BY 1");
        plans.write(&toml(2021, "'select * from also_missing'"));
        plans.decant(&["run"]).ends(1, &["action year, block 3"]);
        assert_eq!(by_year(), ["2020|5|0", "2021|5|0"]);
        plans.write(&toml(2021, ""));
        plans.run();
        assert_eq!(by_year(), ["2020|5|0", "2021|4|1"]);
    });
}

#[test]
fn actions_replace_dropping_creating_and_analyzing_for_one_type_of_load() {
    let toml = format!(
        r#"{}[actions]
        drop = {{ blocks = ["drop index getIndexName()", "insert into log (what) values ('drop getIndexName()')"] }}
        create = {{ blocks = ["create index getIndexName() on getTableName() (v)", "insert into log (what) values ('create')"] }}
        [tasks.t]
        copy = "t"
        index = ["by_v (v)", "by_year (year)"]
        actions = [
            {{ action = "drop", when = "drop_index", index = "by_v", load = "incremental" }},
            {{ action = "create", when = "create_index", index = "by_v" }},
            {{ action = "drop", when = "drop_index", index = "by_year", load = "full" }},
            {{ action = "stats", when = "analyze", load = "full" }},
        ]"#,
        logging(&["stats"])
    );
    Plans::on_both(SOURCE, &toml, |plans| {
        plans.target_sql(LOG);
        let indexes = if plans.is_postgres {
            "SELECT indexname FROM pg_indexes WHERE indexname LIKE 'by%'"
        } else {
            "SELECT index_name FROM duckdb_indexes()"
        };
        for (change, expected) in [
            ("", &["create", "stats"][..]),
            ("UPDATE t SET v = 1 WHERE id = 1", &["drop by_v", "create"]),
            ("UPDATE t SET v = 2", &["drop by_year", "create", "stats"]),
        ] {
            plans.source().sql(change);
            plans.run();
            assert_eq!(
                (logged(plans), plans.rows(&format!("{indexes} ORDER BY 1"))),
                (
                    expected.iter().map(|line| (*line).to_owned()).collect(),
                    vec!["by_v".to_owned(), "by_year".to_owned()]
                )
            );
            plans.assert_same("SELECT * FROM t");
        }
    });
}
