//! Reading `decant.toml`.

use super::Plans;
use crate::support::{PASSWORD, assert_contains};

#[test]
fn mistakes_are_named_with_their_line() {
    let plans = Plans::new("CREATE TABLE t (id int)", "");
    for (toml, message) in [
        (
            "[tasks.t]\ncopy = 't'\nwatermak = 'x'",
            "3: unknown key watermak in tasks.t\n  hint: did you mean watermark?",
        ),
        ("[task.t]\ncopy = 't'", "1: unknown key task in the file\n  hint: did you mean tasks?"),
        ("[tasks.t]\ncopy = 't'\nwriters = '3'", "3: tasks.t.writers must be a whole number"),
        ("[tasks.t]\ncopy = 't'\nmode = 'ful'", "3: tasks.t.mode must be one of: auto, full"),
        ("[tasks.t]\ncopy = t", "2: "),
        ("\n[tasks.t]\ncopy = 't'\nwriters = 0", "2: --writers must be from 1"),
        ("[tasks.t]\nreads = 'x'", "1: the task t needs just one of copy, sql"),
        ("[tasks.t]\nfull = 'select 1'", "1: the task t needs just one of copy, sql"),
        ("[tasks.t]\nsql = 'select 1'\nkey = 'id'", "3: the task t is not a copy, so it has no use for key"),
        (
            "[tasks.t]\nsql = 'select 1'\non = 'sorce'",
            "3: there is no connection named sorce\n  hint: did you mean source?",
        ),
        ("[tasks.t]\nsql = 'select 1'\nafter = 'u'", "3: there is no task named u"),
        ("[tasks.t]\nsql_file = 'gone.sql'", "2: gone.sql: can't read it"),
        ("[tasks.t]\ncopy = 't'\nheuristics = 'none'", "3: there is no heuristic named none"),
        ("[tasks.t]\ncopy = 'nothing*'", "2: no table in the source matches"),
        ("[tasks.t]\ncopy = 't'\nactions = [\n{ action = 'a' }]", "4: tasks.t.actions.1 needs the key when"),
        ("[tasks.t]\nsql = 'select 1'\n[groups.g]\ntasks = 't'\ntogether = true", "5: t can't publish together"),
        (
            "[connections]\nsource = '${GONE}'\ntarget = 'a.duckdb'\n[tasks.t]\ncopy = 't'",
            "2: the variable GONE is not set",
        ),
        (&format!("x = {}", "[".repeat(100_000)), "1: "),
    ] {
        plans.write(toml);
        plans.decant(&["run"]).ends(2, &[&format!("error: decant.toml:{message}")]);
    }
    plans.write("");
    plans.decant(&["run", "defalt"]).ends(2, &["did you mean default?"]);
    plans.decant(&["run", "--config", "none.toml"]).ends(2, &["decant init"]);
}

#[test]
fn a_file_as_users_save_and_type_it_reads_the_same() {
    let plans = Plans::new("CREATE TABLE t AS SELECT 1 AS id, 2 AS v", "");
    let toml = "\u{feff}[Executor]\nBatch-Size = 10\n\n[TASKS.t]\nCopy = 'T'\nMode = 'FULL'\nkey = 'ID'\n[tasks.u]\nsql_file = 'u.sql'\nReads = 'T'\n\
        [connections]\nsource = '$source'\ntarget = 'out.duckdb'";
    plans.write(&toml.replace('\n', "\r\n"));
    std::fs::write(
        plans.source().path("u.sql"),
        "\u{feff}-- a note\r\ncreate table u as\r\nselect 'a\r\nb' as s, v from t;\r\n",
    )
    .unwrap();
    assert_contains(plans.run().table()["reasons"].to_string(), "up to 10 rows");
    assert_eq!(plans.rows("FROM u"), ["a\nb|2"]);
}

#[test]
fn secrets_come_from_variables_and_files_and_are_stored_nowhere() {
    let plans = Plans::new("CREATE TABLE t AS SELECT 1 AS id", "");
    let (scene, odd) = (plans.source(), "p@ss/w'rd %");
    scene.sql(&format!("ALTER ROLE $role PASSWORD $${odd}$$"));
    std::fs::create_dir(scene.path("project")).unwrap();
    std::fs::write(scene.path("project/secret"), format!("{odd}\r\n")).unwrap();
    let (name, port) = (&scene.name, scene.cluster.port);
    let toml = format!(
        "[connections]\nsource = '{}'\nagain = 'host=127.0.0.1 port={port} user={name} password=${{file:secret}}'\ntarget = '{}'\nduck = 'out.duckdb'\n\
         [tasks.a]\ncopy = 't'\n[tasks.\"b c\"]\ncopy = 't'\nsource = 'again'\ntarget = 'duck'\n[tasks.bad]\nsql = 'oops'",
        scene.url().replace(PASSWORD, "${SECRET}"),
        plans.pair.store.url()
    );
    std::fs::write(scene.path("project/decant.toml"), &toml).unwrap();
    let decant = |arguments: &[&str]| {
        plans.command(&[arguments, &["--config", "project/decant.toml"]].concat()).env("SECRET", odd).run()
    };
    let run = decant(&["run", "--json"]);
    assert_eq!(run.statuses(), "a=completed b c=completed bad=failed");
    let logs = scene.path(&format!("project/.decant/logs/{}", run.process_id()));
    assert_contains(std::fs::read_to_string(logs.join("b_c_again_duck.log")).unwrap(), "bottleneck");
    let mut said = format!("{run:?} {:?}", decant(&["check"]).succeeds());
    for file in [
        logs.join("run.log"),
        logs.join("a_source_target.log"),
        scene.path("project/.decant/history.sqlite"),
        scene.path("project/out.duckdb"),
    ] {
        said += &String::from_utf8_lossy(&std::fs::read(file).unwrap());
    }
    for broken in [
        toml.replace("target = 'postgres", "target = postgres"),
        toml.replace("target = 'postgres", "'postgres").replace("'\nduck", "' = 1\nduck"),
    ] {
        std::fs::write(scene.path("project/decant.toml"), broken).unwrap();
        said += &format!("{:?}", decant(&["run", "--json"]).ends(2, &["decant.toml:4"]));
    }
    assert!(!said.contains(PASSWORD) && !said.contains("p@ss") && !said.contains("p%40ss"));
}

#[test]
fn the_shipped_json_schema_is_current() {
    assert!(
        decant::json_schema() == include_str!("../../../docs/decant.schema.json"),
        "write it again with decant schema json"
    );
}
