//! When plans run, and what outlasts the server.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

use super::{COPY, Served, TABLE};
use crate::plans::{Plans, noting, shell};
use crate::support::{assert_contains, wait_until};

#[test]
fn ticks_that_a_run_misses_become_one_and_a_failing_table_leaves_the_others_fresh() {
    let slow = shell("slow", "echo start >> ran; until test -e go; do sleep 0.05; done; echo end >> ran", "");
    let toml = format!(
        "[plans.default]\nevery = '1s'\ntasks = 'slow'\n[plans.tables]\ncron = '* * * * * *'\ntime_zone = 'Asia/Tokyo'\n\
         tasks = ['t', 'bad']\n{slow}{COPY}[tasks.bad]\ncopy = 'public.missing'"
    );
    let plans = Plans::new(TABLE, &toml);
    let served = Served::start(&plans);
    for round in 1..=3 {
        plans.source().sql(&format!("UPDATE t SET v = {round}"));
        wait_until("it is refreshed", || served.rows("SELECT min(v) FROM t") == [round.to_string()]);
    }
    let (status, ran) = (served.get("/api/status"), plans.lines("ran"));
    plans.write(&toml.replace("'1s'", "'1h'"));
    wait_until("the schedule is new", || {
        served.get("/api/status")["plans"]["default"]["next_run_at"].as_str().is_some_and(|next| {
            next.parse::<jiff::Timestamp>().unwrap().as_second() > jiff::Timestamp::now().as_second() + 60
        })
    });
    plans.touch("go");
    assert!(status["plans"]["default"]["queued"] == "run" && ran == ["start"], "{status} {ran:?}");
    wait_until("it is idle", || {
        let plan = &served.get("/api/status")["plans"]["default"];
        plan["is_running"] == false && plan["queued"].is_null()
    });
    assert_eq!(plans.lines("ran"), ["start", "end", "start", "end"]);
}

#[test]
fn a_run_that_was_cut_off_resumes_at_start_up_unless_someone_stopped_it() {
    let waits = shell("waits", "touch started; until test -e go; do sleep 0.05; done", "after = 'first'");
    for (signal, code, statuses) in
        [("KILL", None, "completed"), ("TERM", Some(0), "completed"), ("", Some(0), "stopped")]
    {
        // The killed server's program would still hold its task.
        let waits =
            if signal == "KILL" { waits.replace("touch started", "exec <&-; touch started") } else { waits.clone() };
        let plans = Plans::new("", &format!("{}{waits}", noting("first", "")));
        let served = Served::start(&plans);
        let id = plans.decant(&["startetl", "--json"]).succeeds().process_id();
        wait_until("it runs", || plans.source().path("started").exists());
        if signal.is_empty() {
            plans.decant(&["STOPETL"]).ends(0, &["1 stopped"]);
        }
        assert_eq!(served.end(if signal.is_empty() { "TERM" } else { signal }).code, code);
        plans.touch("go");
        let served = Served::start(&plans);
        wait_until("it has settled", || {
            let plan = &served.get("/api/status")["plans"]["default"];
            plan["is_running"] == false && plan["queued"].is_null()
        });
        let last = plans.decant(&["ETLStatus", "--json"]);
        assert!(last.process_id() == id && last.json()["status"] == statuses, "{signal}: {last:?}");
        assert_eq!(
            plans.decant(&["StartETL", "default", "-wait", "--json"]).succeeds().process_id() == id,
            signal.is_empty()
        );
    }
}

#[test]
fn a_changed_file_is_reloaded_or_refused_with_the_old_one_kept() {
    let plans = Plans::new(TABLE, COPY);
    let mut served = Served::start(&plans);
    for (toml, message) in [
        ("[plans.default]\nevery = 'often'", "decant.toml:2: this must be a time"),
        ("[plans.default]\ncron = '0 0 30 2 *'", "never comes"),
        ("[tasks.a]\nsql = 'select 1'\nafter = 'a'", "in a cycle"),
        ("[server]\nmax_connections = 1", "takes a restart"),
    ] {
        plans.write(&format!("{toml}\n{COPY}"));
        served.wait_for(message);
        assert_eq!(plans.run().statuses(), "t=completed");
    }
    plans.write(&format!("{COPY}[tasks.u]\ncopy = 't=u'"));
    served.wait_for("is reloaded");
    assert_eq!(plans.run().statuses(), "t=completed u=completed");
    assert_eq!(served.rows("SELECT count(*) FROM u"), ["1000"]);
}

#[test]
fn the_webhook_hears_of_a_failure_and_of_staleness() {
    let hook = TcpListener::bind("127.0.0.1:0").unwrap();
    let toml = format!(
        "[server]\nwebhook = 'http://{}/hunter2'\n[plans.default]\nevery = '1h'\nstale_after = '1s'\n{}",
        hook.local_addr().unwrap(),
        shell("bad", "false", "")
    );
    let plans = Plans::new("", &toml);
    let served = Served::start(&plans);
    let mut alerts = [(); 2].map(|()| {
        let mut request = BufReader::new(hook.accept().unwrap().0);
        let headers = (&mut request).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
        let length =
            headers.filter_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok()).last();
        let alert: serde_json::Value = serde_json::from_reader((&mut request).take(length.unwrap())).unwrap();
        request.get_mut().write_all(b"HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n").unwrap();
        format!("{} {}", alert["event"], alert["text"])
    });
    alerts.sort();
    assert_contains(&alerts[0], "\"failed\" \"The plan default failed: bad: sh ended with");
    assert_contains(&alerts[1], "\"stale\" \"The plan default is stale");
    assert_contains(served.request("/metrics", &served.token, None).1, "decant_plans{state=\"failed\"} 1");
    assert!(!served.end("TERM").stderr.contains("hunter2"));
}
