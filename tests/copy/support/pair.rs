use super::{Decant, Outcome, Scene, assert_same_rows};

/// A source, and a PostgreSQL database to copy it into.
pub struct Pair<'a> {
    pub source: Scene<'a>,
    pub store: Scene<'a>,
}

impl<'a> Pair<'a> {
    pub fn new(in_source: &str, in_store: &str) -> Pair<'static> {
        Pair::of(Scene::new(in_source), in_store)
    }

    /// With the store on the source's cluster.
    pub fn of(source: Scene<'a>, in_store: &str) -> Pair<'a> {
        Pair { store: Scene::store_on(source.cluster, in_store), source }
    }

    pub fn command(&self, verb: &str, arguments: &[&str]) -> Decant {
        self.source.decant(&[&[verb, &self.source.url(), &self.store.url(), "--json"], arguments].concat())
    }

    pub fn copy(&self, arguments: &[&str]) -> Outcome {
        self.command("copy", arguments).run()
    }

    pub fn verify(&self, arguments: &[&str]) -> Outcome {
        self.command("verify", arguments).run()
    }

    /// Asserts that a query gives the same text, in any order, on both sides.
    #[track_caller]
    pub fn assert_same(&self, sql: &str) {
        assert_same_rows(self.source.rows(sql), self.store.rows(sql));
    }

    /// The definitions of a table's indexes in the store, less what all have in common.
    pub fn indexes(&self, table: &str) -> Vec<String> {
        self.store.rows(&format!(
            "SELECT regexp_replace(indexdef, 'CREATE |INDEX | ON [^ ]+ USING( btree)?', '', 'g') FROM pg_indexes \
             WHERE tablename = '{table}' ORDER BY indexname"
        ))
    }

    /// Changes when the table is swapped.
    pub fn oid(&self, table: &str) -> Vec<String> {
        self.store.rows(&format!("SELECT '{table}'::regclass::oid"))
    }
}
