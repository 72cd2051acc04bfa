//! Each target, as the suite needs it.

use std::fs;

use decant::duckdb::Connection;

use super::Subject;
use crate::support::{ChDatabase, ClickHouse, Decant, Scene, duckdb_rows, manifest};

pub struct DuckDbFile;

impl Subject for DuckDbFile {
    fn new(_: &Scene<'static>) -> Self {
        DuckDbFile
    }

    fn argument(&self) -> String {
        "out.duckdb".to_owned()
    }

    fn rows(&self, scene: &Scene, sql: &str) -> Vec<String> {
        scene.target_rows(sql)
    }

    fn filling_up(&self, command: Decant) -> Decant {
        command.with_disk_fault("DISK_FULL_AFTER", 600_000)
    }

    fn leftovers(&self, scene: &Scene) -> Vec<String> {
        let staging = "SELECT table_name FROM duckdb_tables() WHERE table_name LIKE '%staging%'";
        scene.target_rows(&format!(
            "{staging} UNION ALL SELECT target FROM _decant.receipts UNION ALL SELECT target FROM _decant.loads"
        ))
    }
}

pub struct Postgres(Scene<'static>);

impl Subject for Postgres {
    fn new(scene: &Scene<'static>) -> Self {
        Postgres(Scene::store_on(scene.cluster, ""))
    }

    fn argument(&self) -> String {
        self.0.url()
    }

    fn rows(&self, _: &Scene, sql: &str) -> Vec<String> {
        self.0.rows(sql)
    }

    /// The server's disk is shared, so a trigger raises the error that a full one would.
    fn filling_up(&self, command: Decant) -> Decant {
        self.0.sql(
            "CREATE OR REPLACE FUNCTION no_space() RETURNS trigger LANGUAGE plpgsql AS \
             $$ BEGIN RAISE disk_full USING MESSAGE = 'could not extend file: No space left on device'; END $$; \
             CREATE OR REPLACE TRIGGER no_space AFTER INSERT ON _decant.receipts FOR EACH ROW \
             WHEN (NEW.chunk > 0 AND current_setting('test.disk', true) = 'full') EXECUTE FUNCTION no_space()",
        );
        command.env("PGOPTIONS", "-c test.disk=full")
    }

    fn leftovers(&self, _: &Scene) -> Vec<String> {
        self.0.rows(
            "SELECT relname::text FROM pg_class WHERE relname LIKE '%staging%' UNION ALL SELECT target FROM _decant.receipts \
             UNION ALL SELECT target FROM _decant.loads UNION ALL SELECT target FROM _decant.saved",
        )
    }
}

pub struct ClickHouseTarget<const IS_CLUSTER: bool>(ChDatabase<'static>);

impl<const IS_CLUSTER: bool> Subject for ClickHouseTarget<IS_CLUSTER> {
    const DISK_FULL: &'static str = "NOT_ENOUGH_SPACE";

    fn new(scene: &Scene<'static>) -> Self {
        ClickHouseTarget(ChDatabase::new(ClickHouse::shared(), &scene.name, IS_CLUSTER))
    }

    fn argument(&self) -> String {
        self.0.url()
    }

    fn rows(&self, _: &Scene, sql: &str) -> Vec<String> {
        self.0.rows(sql)
    }

    /// The server's disk is shared, so the table asks for more room than that has.
    fn filling_up(&self, command: Decant) -> Decant {
        command.args(&["--table-settings", "min_free_disk_bytes_to_perform_insert = 1000000000000000"])
    }

    fn leftovers(&self, _: &Scene) -> Vec<String> {
        self.0.leftovers()
    }
}

pub struct Files;

impl Subject for Files {
    fn new(_: &Scene<'static>) -> Self {
        Files
    }

    fn argument(&self) -> String {
        "files:out".to_owned()
    }

    /// Reads whatever files each folder has, once they are known to be those of its manifest.
    fn rows(&self, scene: &Scene, sql: &str) -> Vec<String> {
        let connection = Connection::open_in_memory().unwrap();
        for folder in fs::read_dir(scene.path("out")).unwrap().map(|entry| entry.unwrap().path()) {
            let name = folder.file_name().unwrap().to_str().unwrap();
            if name != "_decant" {
                let view = format!("CREATE VIEW {name} AS FROM '{}/*.parquet'", folder.display());
                connection.execute_batch(&view).unwrap();
                let rows = duckdb_rows(&connection, &format!("SELECT count(*) FROM {name}"));
                assert_eq!(rows, [manifest(&folder)["rows"].to_string()]);
            }
        }
        duckdb_rows(&connection, sql)
    }

    fn filling_up(&self, command: Decant) -> Decant {
        command.with_disk_fault("DISK_FULL_AFTER", 600_000)
    }

    fn leftovers(&self, scene: &Scene) -> Vec<String> {
        let tables = fs::read_dir(scene.path("out/_decant")).unwrap();
        let entries = tables.flat_map(|table| fs::read_dir(table.unwrap().path()).unwrap());
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).filter(|name| name != "lock").collect()
    }
}
