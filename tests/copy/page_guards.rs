//! What `_decant.read_pages` refuses a role that has nothing but the grant and SELECT.

use postgres::{Client, NoTls};

use crate::support::{Scene, assert_contains};

fn granted(setup: &str) -> (Scene<'static>, Client) {
    let scene = Scene::new(setup);
    scene.set_up_page_read();
    let client = Client::connect(&scene.url(), NoTls).unwrap();
    (scene, client)
}

fn read(client: &mut Client, table: &str) -> Result<Vec<Vec<u8>>, String> {
    match client.query(&format!("SELECT _decant.read_pages(({table})::regclass, 0, 1000000)"), &[]) {
        Ok(rows) => Ok(rows.iter().map(|row| row.get(0)).collect()),
        Err(error) => Err(error.as_db_error().unwrap().message().to_owned()),
    }
}

#[test]
fn it_refuses_what_select_would_not_show() {
    let (scene, mut client) = granted(
        "CREATE TABLE closed (a text); REVOKE ALL ON closed FROM $role;
         CREATE TABLE one_column (a int, b int); REVOKE ALL ON one_column FROM $role; GRANT \
         SELECT (a) ON one_column TO $role;
         CREATE SCHEMA hidden; CREATE TABLE hidden.t (a int); REVOKE ALL ON SCHEMA hidden FROM $role;
         CREATE TABLE thinner (a int, b int); ALTER TABLE thinner DROP b;
         CREATE TABLE secured (a int); ALTER TABLE secured ENABLE ROW LEVEL SECURITY;
         CREATE TABLE child () INHERITS (secured); CREATE TABLE grandchild () INHERITS (child);
         CREATE TABLE open (a text); CREATE VIEW a_view AS TABLE open; CREATE SEQUENCE a_sequence; GRANT \
         SELECT ON a_sequence TO $role",
    );
    let hidden = scene.rows("SELECT 'hidden.t'::regclass::oid").remove(0);
    let toast = "SELECT reltoastrelid FROM pg_class WHERE relname = 'open'";
    for (table, why) in [
        ("'closed'", "may not select"),
        ("'one_column'", "may not select"),
        (&hidden, "may not select"),
        ("'pg_authid'", "may not select"),
        (toast, "may not select"),
        ("NULL", "may not select"),
        ("'pg_class'", "system catalog"),
        ("'thinner'", "dropped columns"),
        ("'secured'", "row security"),
        ("'grandchild'", "row security"),
        ("'a_view'", "not a plain table"),
        ("'a_sequence'", "not a plain table"),
    ] {
        assert_contains(read(&mut client, table).unwrap_err(), why);
    }
    assert_eq!(read(&mut client, "'open'"), Ok(Vec::new()));
    scene.sql("GRANT pg_read_all_data TO $role");
    assert_contains(read(&mut client, toast).unwrap_err(), "not a plain table");
    assert_contains(read(&mut client, "'pg_authid'").unwrap_err(), "system catalog");
}

#[test]
fn it_needs_its_own_grant_and_gives_no_raw_access() {
    let scene = Scene::new("CREATE TABLE t (a int); ALTER DEFAULT PRIVILEGES GRANT EXECUTE ON FUNCTIONS TO $role");
    scene.decant(&["setup", "page-read", &scene.cluster.url(&scene.name)]).run().succeeds();
    let mut client = Client::connect(&scene.url(), NoTls).unwrap();
    assert_contains(read(&mut client, "'t'").unwrap_err(), "permission denied for function read_pages");
    let raw = client.query("SELECT _decant.get_raw_page('t', 0)", &[]).unwrap_err();
    assert_contains(raw.as_db_error().unwrap().message(), "superuser");
}

#[test]
fn temporary_lookalikes_and_old_snapshots_do_not_get_past_it() {
    let (scene, mut client) = granted(
        "CREATE TABLE secured (a int); ALTER TABLE secured ENABLE ROW LEVEL SECURITY; CREATE TABLE t (a int); \
         CREATE TABLE wide (a int, b int)",
    );
    client
        .batch_execute(
            "CREATE TEMP TABLE pg_class AS TABLE pg_class; UPDATE pg_temp.pg_class SET relrowsecurity = false",
        )
        .unwrap();
    assert_contains(read(&mut client, "'secured'").unwrap_err(), "row security");

    client.batch_execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1").unwrap();
    scene.sql("ALTER TABLE t ENABLE ROW LEVEL SECURITY");
    assert_contains(read(&mut client, "'t'").unwrap_err(), "a change to its definition");

    client.batch_execute("ROLLBACK; BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1").unwrap();
    scene.sql("ALTER TABLE wide DROP b");
    assert_contains(read(&mut client, "'wide'").unwrap_err(), "a change to its definition");
}

#[test]
fn renaming_schemas_does_not_turn_it_on_another_table() {
    let (scene, mut client) = granted(
        "ALTER DATABASE $role OWNER TO $role; ALTER SCHEMA public OWNER TO $role; \
         CREATE SCHEMA mine AUTHORIZATION $role;
         CREATE TABLE mine.pay AS SELECT 'harmless' FROM generate_series(1, 2000);
         CREATE TABLE public.pay AS SELECT 'classified' FROM generate_series(1, 2000); REVOKE ALL ON public.pay \
         FROM $role",
    );
    scene.vacuum("mine.pay");
    scene.vacuum("public.pay");
    let mut fetch = |sql: &str| {
        client
            .query(sql, &[])
            .unwrap()
            .iter()
            .map(|row| String::from_utf8_lossy(row.get(0)).contains("classified"))
            .collect::<Vec<_>>()
    };
    fetch("BEGIN");
    fetch("DECLARE pages NO SCROLL CURSOR FOR SELECT _decant.read_pages('mine.pay', 0, 100)");
    assert_eq!(fetch("FETCH 2 FROM pages"), [false; 2]);
    fetch("ALTER SCHEMA mine RENAME TO other");
    fetch("ALTER SCHEMA public RENAME TO mine");
    assert!(!fetch("FETCH ALL FROM pages").contains(&true));
}

#[test]
fn deleted_and_uncommitted_rows_never_leave_the_server() {
    let (scene, mut client) = granted(
        "CREATE TABLE t AS SELECT n, CASE WHEN n > 5 THEN 'classified' ELSE 'harmless' END AS v \
         FROM generate_series(1, 20) n",
    );
    let mut pages = || {
        read(&mut client, "'t'")
            .unwrap()
            .iter()
            .map(|page| String::from_utf8_lossy(page).into_owned())
            .collect::<Vec<_>>()
    };
    scene.sql("DELETE FROM t WHERE n > 5");
    assert_eq!(pages(), [""; 0]);
    // Vacuum leaves the old bytes in the page's free gap.
    scene.vacuum("t");
    assert_eq!(scene.rows("SELECT position('classified'::bytea IN _decant.get_raw_page('t', 0)) > 0"), ["t"]);
    let [page] = &pages()[..] else { panic!("expected one page") };
    assert!(page.contains("harmless") && !page.contains("classified"));
    scene.sql("BEGIN; INSERT INTO t VALUES (0, 'classified')");
    assert_eq!(pages(), [""; 0]);
}

#[test]
fn a_function_or_schema_that_a_user_planted_is_not_trusted() {
    let scene = Scene::new("CREATE TABLE t AS SELECT 1 AS a; GRANT CREATE ON DATABASE $role TO $role");
    let planted = "CREATE SCHEMA _decant;
        CREATE FUNCTION _decant.read_pages(rel regclass, first_block bigint, end_block bigint) RETURNS SETOF bytea
            LANGUAGE sql SECURITY DEFINER AS $$ SELECT ''::bytea $$;
        COMMENT ON FUNCTION _decant.read_pages IS 'decant page read, format 1'";
    Client::connect(&scene.url(), NoTls).unwrap().batch_execute(planted).unwrap();
    assert_eq!(scene.copy(&["t"]).succeeds().table()["read_path"], "copy");
    scene.decant(&["setup", "page-read", &scene.cluster.url(&scene.name)]).run().ends(1, &["not a superuser"]);
}
