//! Connecting as psql does, and never showing the password.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::support::{Cluster, Decant, PASSWORD, Pooler, Scene, certificate, free_port, write_private};

const TABLE: &str = "CREATE TABLE t AS SELECT n FROM generate_series(1, 50000) n";

#[test]
fn settings_come_from_pairs_variables_files_and_sockets() {
    let scene = Scene::new(TABLE);
    let (name, port) = (&scene.name, scene.cluster.port.to_string());
    let copy = |source: &str| scene.copy_from(source, &["t"]);
    let with_variables = |decant: Decant| decant.env("PGHOST", "127.0.0.1").env("PGPORT", &port).env("PGUSER", name);

    copy(&format!("host=127.0.0.1,127.0.0.1 port={},{port} user = '{name}' password={PASSWORD}", free_port()))
        .run()
        .succeeds();
    let socket = scene.cluster.folder().to_str().unwrap();
    copy(&format!("postgresql://{name}:{PASSWORD}@{}:{port}?sslmode=require", socket.replace('/', "%2F")))
        .run()
        .succeeds();
    with_variables(copy("")).env("PGPASSWORD", PASSWORD).run().succeeds();
    copy(&format!("{}?target_session_attrs=standby", scene.url())).run().ends(1, &["target_session_attrs"]);

    with_variables(copy(name)).run().ends(1, &["none was supplied"]);
    write_private(&scene.path(".pgpass"), format!("other:*:*:*:no\r\n127.0.0.1:{port}:*:{name}:{PASSWORD}\r\n"));
    with_variables(copy(name)).run().succeeds();
    fs::write(
        scene.path(".pg_service.conf"),
        format!("[other]\nport=1\n[dw]\nhost=127.0.0.1\nport={port}\nuser={name}\n"),
    )
    .unwrap();
    copy("service=dw").env("PGPORT", "1").run().succeeds();
    fs::set_permissions(scene.path(".pgpass"), fs::Permissions::from_mode(0o644)).unwrap();
    copy("service=dw").run().ends(1, &["chmod 600"]);
}

#[test]
fn each_sslmode_behaves_as_in_psql() {
    let cluster = Cluster::start();
    let scene = Scene::on(
        &cluster,
        "",
        &format!("{TABLE}; CREATE VIEW secure AS SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"),
    );
    let copy = |settings: &str| scene.copy_from(&format!("{}?{settings}", scene.url()), &[]).run();
    let uses_tls = |settings: &str| {
        copy(settings).succeeds();
        scene.target_rows("FROM secure") == ["true"]
    };
    assert!(!uses_tls("sslmode=prefer"));
    copy("sslmode=require").ends(1, &["does not support TLS"]);

    let ((server, server_key), (client, client_key)) = (certificate("localhost"), certificate(&scene.name));
    write_private(&cluster.data.join("server.crt"), &server);
    write_private(&cluster.data.join("server.key"), server_key);
    write_private(&cluster.data.join("clients.crt"), &client);
    cluster.configure(&[("ssl", "on"), ("ssl_ca_file", "clients.crt")]);
    for (file, contents) in
        [("right.crt", server), ("wrong.crt", certificate("localhost").0), ("me.crt", client), ("me.key", client_key)]
    {
        write_private(&scene.path(file), contents);
    }
    assert!(!uses_tls("sslmode=disable") && !uses_tls("sslmode=allow"));
    assert!(uses_tls("") && uses_tls("sslmode=require&channel_binding=require"));
    assert!(uses_tls("sslmode=verify-ca&sslrootcert=right.crt"));
    assert!(uses_tls("sslmode=verify-full&sslrootcert=right.crt&host=localhost"));
    assert!(!uses_tls("sslmode=prefer&sslrootcert=wrong.crt"));
    scene.assert_same("SELECT n FROM t");
    copy("sslmode=verify-full&sslrootcert=right.crt").ends(1, &["mismatch"]);
    copy("sslmode=verify-ca").ends(1, &["no root certificate"]);
    for settings in
        ["sslmode=verify-ca&sslrootcert=wrong.crt", "sslmode=require&sslrootcert=wrong.crt", "sslrootcert=system"]
    {
        copy(settings).ends(1, &["certificate verify failed"]);
    }

    let rules = "host all postgres 127.0.0.1/32 scram-sha-256\nhostssl all all 127.0.0.1/32 scram-sha-256 \
        clientcert=verify-full\n";
    fs::write(cluster.data.join("pg_hba.conf"), rules).unwrap();
    cluster.configure(&[]);
    assert!(uses_tls("sslmode=allow&sslcert=me.crt&sslkey=me.key"));
    copy("sslmode=require").ends(1, &["client certificate"]);
}

#[test]
fn pgbouncer_works_in_transaction_mode_and_keeps_no_setting() {
    let scene = Scene::new(TABLE);
    scene.set_up_page_read();
    scene.vacuum("t");
    let Pooler { port, .. } = &Pooler::start(&[&scene], 2);
    let port = *port;

    // There are more readers than the pool has connections.
    for read in ["pages", "copy"] {
        let arguments = ["t", "--read", read, "--readers", "3", "--fetch-size", "64KiB", "--stall-timeout", "2"];
        scene.copy_from(&scene.url_at(port), &arguments).run().succeeds();
        scene.assert_same("SELECT n FROM t");
    }
    let mut next_client = postgres::Client::connect(&scene.url_at(port), postgres::NoTls).unwrap();
    let unchanged =
        "SELECT current_setting('row_security') = 'on' AND current_setting('transaction_read_only') = 'off'";
    assert!(next_client.query_typed(unchanged, &[]).unwrap()[0].get::<_, bool>(0));
}

#[test]
fn the_password_is_in_no_message_report_or_file() {
    let scene = Scene::new(TABLE);
    let (url, port) = (scene.url(), scene.cluster.port);
    let commands: Vec<Vec<String>> = [
        format!("copy {url} out.duckdb t --json"),
        format!("copy {url} out.duckdb t --dry-run"),
        format!("copy {url}_gone out.duckdb --json"),
        format!("copy postgres://postgres:{PASSWORD}@127.0.0.1:{port} out.duckdb"),
        format!("copy {} out.duckdb", scene.url_at(free_port())),
        format!("copy postgres://u:1/{PASSWORD}@127.0.0.1:{port}/db out.duckdb"),
        format!("copy postgres://u:{PASSWORD} out.duckdb"),
        format!("copy postgress://u:{PASSWORD}@127.0.0.1/db out.duckdb"),
        format!("copy {url}?sslmode={PASSWORD} out.duckdb"),
        format!("copy out.duckdb {url}"),
        format!("copy {url} {url}.duckdb"),
        format!("copy {url} out.duckdb {url}"),
        format!("copy host=127.0.0.1 password={PASSWORD} out.duckdb"),
        format!("copy {url} out.duckdb --jobs={url}"),
        format!("copy --source={url}"),
        format!("setup page-read {url}"),
        format!("setup {url}"),
        url.clone(),
    ]
    .iter()
    .map(|command| command.split(' ').map(str::to_owned).collect())
    .collect();
    for (index, command) in commands.iter().enumerate() {
        let outcome = scene.decant(&command.iter().map(String::as_str).collect::<Vec<_>>()).run();
        assert_eq!(outcome.code == Some(0), index < 2, "{command:?}: {outcome:?}");
        assert!(!format!("{outcome:?}").contains(PASSWORD), "{command:?}: {outcome:?}");
    }
    for file in fs::read_dir(&scene.folder).unwrap() {
        assert!(!String::from_utf8_lossy(&fs::read(file.unwrap().path()).unwrap()).contains(PASSWORD));
    }
}
