use std::cell::RefCell;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use decant::duckdb::Connection;
use postgres::{Client, SimpleQueryMessage};
use tempfile::TempDir;

use super::{Cluster, Decant, Outcome, wait_until};

/// The password of every scene's role.
pub const PASSWORD: &str = "s3cr3t-pw";

/// A source database of a test's own, a role that can read it and nothing more, and a folder for the target.
pub struct Scene<'a> {
    pub cluster: &'a Cluster,
    /// The name of both the database and the role.
    pub name: String,
    pub folder: TempDir,
    admin: RefCell<Client>,
    _turn: Option<MutexGuard<'static, &'static Cluster>>,
}

impl Scene<'static> {
    pub fn new(setup: &str) -> Self {
        Scene::on(Cluster::shared(), "", setup)
    }

    /// A scene on a server that no other test is using. Another's open transaction would make rows look changed.
    pub fn alone(setup: &str) -> Self {
        static QUIET: LazyLock<Mutex<&'static Cluster>> =
            LazyLock::new(|| Mutex::new(Box::leak(Box::new(Cluster::start()))));
        let turn = QUIET.lock().unwrap_or_else(PoisonError::into_inner);
        let cluster = *turn;
        Scene { _turn: Some(turn), ..Scene::on(cluster, "", setup) }
    }
}

impl<'a> Scene<'a> {
    /// `options` are those of CREATE DATABASE.
    pub fn on(cluster: &'a Cluster, options: &str, setup: &str) -> Scene<'a> {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let name = format!("scene_{}", NEXT.fetch_add(1, Ordering::Relaxed));
        let mut root = cluster.connect("postgres");
        root.batch_execute(&format!("CREATE DATABASE {name} TEMPLATE template0 {options}")).unwrap();
        root.batch_execute(&format!("CREATE ROLE {name} LOGIN PASSWORD '{PASSWORD}'")).unwrap();
        let scene =
            Scene { cluster, admin: cluster.connect(&name).into(), name, folder: TempDir::new().unwrap(), _turn: None };
        scene.sql(
            "ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO $role; \
            ALTER DEFAULT PRIVILEGES GRANT USAGE ON SCHEMAS TO $role",
        );
        scene.sql(setup);
        scene
    }

    /// A database to copy into. Its role owns it, and [`sql`](Self::sql) runs as that role.
    pub fn store_on(cluster: &'a Cluster, setup: &str) -> Scene<'a> {
        let scene = Scene::on(
            cluster,
            "",
            "ALTER DATABASE $role OWNER TO $role; GRANT ALL ON SCHEMA public TO $role; SET ROLE $role",
        );
        scene.sql(setup);
        scene
    }

    /// Runs SQL as a superuser. `$role` stands for the scene's role and database.
    #[track_caller]
    pub fn sql(&self, sql: &str) {
        self.rows(sql);
    }

    /// Each row as the server's own text, with `|` between values.
    #[track_caller]
    pub fn rows(&self, sql: &str) -> Vec<String> {
        let result = self.admin.borrow_mut().simple_query(&sql.replace("$role", &self.name));
        let rows =
            result.unwrap_or_else(|error| panic!("{error:?} in {sql}")).into_iter().filter_map(
                |message| match message {
                    SimpleQueryMessage::Row(row) => {
                        Some((0..row.len()).map(|i| row.get(i).unwrap_or("NULL")).collect::<Vec<_>>().join("|"))
                    }
                    _ => None,
                },
            );
        rows.collect()
    }

    /// Another superuser's connection.
    pub fn connect(&self) -> Client {
        self.cluster.connect(&self.name)
    }

    /// Vacuums until `table`'s pages are all-visible, which another test's open transaction can delay.
    pub fn vacuum(&self, table: &str) {
        wait_until("every page is all-visible", || {
            self.sql(&format!("VACUUM (ANALYZE, DISABLE_PAGE_SKIPPING) {table}"));
            let used =
                format!("SELECT tableoid, count(DISTINCT (ctid::text::point)[0]) AS pages FROM {table} GROUP BY 1");
            self.rows(&format!(
                "SELECT 1 FROM ({used}) AS used JOIN pg_class ON oid = used.tableoid WHERE relallvisible < pages"
            ))
            .is_empty()
        });
    }

    pub fn set_up_page_read(&self) {
        self.decant(&["setup", "page-read", &self.cluster.url(&self.name), "--grant", &self.name]).run().succeeds();
    }

    pub fn url(&self) -> String {
        self.url_at(self.cluster.port)
    }

    pub fn url_at(&self, port: u16) -> String {
        format!("postgres://{0}:{PASSWORD}@127.0.0.1:{port}/{0}", self.name)
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.folder.path().join(file)
    }

    pub fn decant(&self, arguments: &[&str]) -> Decant {
        Decant::new(self.folder.path(), arguments)
    }

    /// `decant copy SOURCE out.duckdb --json`, with more arguments.
    pub fn copy_from(&self, source: &str, arguments: &[&str]) -> Decant {
        self.decant(&[&["copy", source, "out.duckdb", "--json"], arguments].concat())
    }

    pub fn copy(&self, arguments: &[&str]) -> Outcome {
        self.copy_from(&self.url(), arguments).run()
    }

    pub fn verify(&self, arguments: &[&str]) -> Outcome {
        self.decant(&[&["verify", &self.url(), "out.duckdb", "--json"], arguments].concat()).run()
    }

    pub fn open_target(&self) -> Connection {
        let connection = Connection::open(self.path("out.duckdb")).unwrap();
        connection.execute_batch("SET TimeZone = 'UTC'").unwrap();
        connection
    }

    #[track_caller]
    pub fn target_sql(&self, sql: &str) {
        self.open_target().execute_batch(sql).unwrap();
    }

    #[track_caller]
    pub fn target_rows(&self, sql: &str) -> Vec<String> {
        duckdb_rows(&self.open_target(), sql)
    }

    /// The target's tables, apart from the `_decant` schema.
    pub fn target_tables(&self) -> Vec<String> {
        self.target_rows(
            "SELECT schema_name || '.' || table_name FROM duckdb_tables() WHERE schema_name <> '_decant' ORDER BY 1",
        )
    }

    pub fn target_types(&self, table: &str) -> Vec<String> {
        self.target_rows(&format!("SELECT column_name || ' ' || column_type FROM (DESCRIBE {table})"))
    }

    /// Asserts that a query gives the same rows, in any order, on both sides.
    #[track_caller]
    pub fn assert_same(&self, sql: &str) {
        self.assert_same_as(sql, sql);
    }

    #[track_caller]
    pub fn assert_same_as(&self, in_source: &str, in_target: &str) {
        assert_same_rows(self.rows(in_source), self.target_rows(in_target));
    }
}

/// Each row as DuckDB's text, with `|` between values.
#[track_caller]
pub fn duckdb_rows(connection: &Connection, sql: &str) -> Vec<String> {
    let sql =
        format!("SELECT concat_ws('|', *COLUMNS(*)) FROM (SELECT coalesce(COLUMNS(*)::VARCHAR, 'NULL') FROM ({sql}))");
    let mut statement = connection.prepare(&sql).unwrap();
    statement.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
}

#[track_caller]
pub fn assert_same_rows(mut source: Vec<String>, mut target: Vec<String>) {
    source.sort();
    target.sort();
    let difference = source.iter().zip(&target).find(|(ours, theirs)| ours != theirs);
    assert!(
        source == target,
        "{} rows in the source, {} in the target; first difference: {difference:?}",
        source.len(),
        target.len()
    );
}
