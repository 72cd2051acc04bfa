//! The HTTP port, the commands that use it, and who may connect.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use openssl::ssl::{SslConnector, SslMethod};
use postgres::{Client, NoTls};

use super::{COPY, IN_MEMORY, SERVE, Served, TABLE, describe, rows};
use crate::plans::{Plans, shell};
use crate::support::{assert_contains, certificate};

#[test]
fn every_call_needs_the_token_and_requests_are_limited() {
    let plans = Plans::new(TABLE, COPY);
    let served = Served::start(&plans);
    for (path, body) in [("/api/runs", None), ("/api/runs", Some("{}")), ("/api/nothing", None), ("/metrics", None)] {
        assert_eq!(["", "wrong"].map(|token| served.request(path, token, body).0), [401; 2], "{path}");
    }
    let call = |path: &str, body: Option<&str>| served.request(path, &served.token, body);
    assert_eq!(call("/api/runs", None), (200, "[]".to_owned()));
    assert_eq!(call("/api/runs", Some(&" ".repeat(70_000))).0, 413);
    assert_eq!(["{\"plan\": \"none\"}", "{\"pln\": 1}", "["].map(|body| call("/api/runs", Some(body)).0), [400; 3]);
    let id = plans.run().process_id();
    assert_contains(call(&format!("/api/runs/{id}/logs/run.log"), None).1, "t: completed");
    assert_eq!(call(&format!("/api/runs/{id}/logs/..%2F..%2Fserver%2Ftoken"), None).0, 404);
    let metrics = call("/metrics", None).1;
    ["decant_rows_written_total{table=\"t\"} 1000", "decant_table_age_seconds{table=\"t\"}", "{state=\"running\"} 0"]
        .iter()
        .for_each(|line| assert_contains(&metrics, line));

    let mode =
        |name: &str| fs::metadata(plans.source().path(".decant/server").join(name)).unwrap().permissions().mode();
    assert_eq!(["token", "sql-password"].map(|name| mode(name) & 0o777), [0o600; 2]);
    let (secrets, log) = ([served.token.clone(), served.password.clone()], served.end("TERM").succeeds().stderr);
    assert!(secrets.iter().all(|secret| !log.contains(secret)));
    assert_eq!(plans.rows("SELECT count(*) FROM t"), ["1000"]);
}

#[test]
fn commands_go_through_the_projects_server_or_the_one_that_they_name() {
    let plans = Plans::new(TABLE, &format!("{IN_MEMORY}{COPY}{}", shell("flaky", "! test -e broken", "")));
    let (served, elsewhere) = (Served::loaded(&plans), Plans::new(TABLE, COPY));
    let _second = Served::start(&elsewhere);
    plans.decant(&SERVE).ends(1, &["running already"]);
    plans.touch("broken");
    let failed = plans.decant(&["run", "--json"]).ends(1, &["flaky: failed"]).process_id();
    plans.decant(&["mark-completed", "flaky"]).succeeds();
    assert_eq!(plans.decant(&["restart", "--json"]).succeeds().process_id(), failed);
    plans.decant(&["restart"]).ends(2, &["nothing to continue"]);
    plans.decant(&["reset", "--confirm", "reset"]).succeeds();
    assert_contains(plans.decant(&["run", "--dry-run"]).succeeds().stdout, "its mark was reset");
    plans.decant(&["DatabaseStatus"]).ends(0, &["connection target: memory"]);

    let remote =
        |token| elsewhere.command(&["status", "--json", "--server", &served.url]).env("DECANT_TOKEN", token).run();
    assert_eq!(remote(&served.token).process_id(), failed);
    remote("wrong").ends(2, &["the token is missing or wrong"]);
    remote("").ends(2, &["set DECANT_TOKEN"]);
}

#[test]
fn an_address_beyond_loopback_needs_tls_and_with_tls_sql_clients_must_use_it() {
    let plans = Plans::new(TABLE, COPY);
    plans.decant(&["serve", "--http", "0.0.0.0:0"]).ends(2, &["is not loopback", "--allow-plaintext"]);
    plans.decant(&["serve", "--http", "127.0.0.1:0", "--sql", "0.0.0.0:0"]).ends(2, &["is not loopback"]);
    let ((cert, key), cert_file) = (certificate("localhost"), plans.source().path("cert.pem"));
    fs::write(&cert_file, cert).and(fs::write(plans.source().path("key.pem"), key)).unwrap();
    plans.write(&format!("[server]\ntls_cert = 'cert.pem'\ntls_key = 'key.pem'\n{COPY}"));
    let served = Served::start(&plans);
    let id = plans.run().process_id();

    assert_contains(describe(&Client::connect(&served.sql_url(), NoTls).err().unwrap()), "only connections with TLS");
    let mut tls = SslConnector::builder(SslMethod::tls()).unwrap();
    tls.set_ca_file(&cert_file).unwrap();
    let tls = postgres_openssl::MakeTlsConnector::new(tls.build());
    let mut client = Client::connect(&served.sql_url().replace("127.0.0.1", "localhost"), tls).unwrap();
    assert_eq!(rows(&mut client, "SELECT count(*) FROM t"), ["1000"]);

    let addresses = fs::read(plans.source().path(".decant/server/addresses.json")).unwrap();
    let addresses: serde_json::Value = serde_json::from_slice(&addresses).unwrap();
    let url = addresses["http"].as_str().unwrap().replace("127.0.0.1", "localhost");
    let status = || plans.command(&["status", "--json", "--server", &url]).env("DECANT_TOKEN", &served.token);
    status().run().ends(1, &["can't reach the server"]);
    assert_eq!(status().env("SSL_CERT_FILE", cert_file.to_str().unwrap()).run().process_id(), id);
}
