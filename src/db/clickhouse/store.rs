//! The servers behind an address, and what they can do.

use std::time::Duration;

use super::address::Address;
use super::node::Node;
use super::sql::{self, Table};
use super::types::Abilities;
use crate::model::{Cancel, Error, Result, TargetName, did_you_mean, parallel_map};

/// What decant's own statements count on, whatever the user's profile says. Those that a server lacks are left out.
const SETTINGS: [(&str, &str); 26] = [
    ("async_insert", "0"),
    ("cast_keep_nullable", "0"),
    ("date_time_output_format", "simple"),
    ("deduplicate_insert", "disable"),
    ("distributed_foreground_insert", "1"),
    ("empty_result_for_aggregation_by_empty_set", "0"),
    ("final", "0"),
    ("insert_deduplicate", "0"),
    ("insert_null_as_default", "0"),
    ("join_use_nulls", "0"),
    ("lightweight_delete_mode", "alter_update"),
    ("lightweight_deletes_sync", "2"),
    ("limit", "0"),
    ("max_execution_time", "0"),
    ("max_partitions_per_insert_block", "0"),
    ("max_query_size", "67108864"),
    ("max_result_rows", "0"),
    ("max_table_size_to_drop", "0"),
    ("output_format_decimal_trailing_zeros", "0"),
    ("output_format_json_quote_64bit_integers", "0"),
    ("output_format_parallel_formatting", "0"),
    ("read_overflow_mode", "throw"),
    ("set_overflow_mode", "throw"),
    ("skip_unavailable_shards", "0"),
    ("transform_null_in", "0"),
    ("use_query_cache", "0"),
];

pub struct ChStore {
    pub(super) address: Address,
    /// The server that the address names, with the user's own settings.
    pub(super) entry: Node,
    /// One for each shard. The first holds the locks, receipts and records, whichever one the address names.
    pub(super) nodes: Vec<Node>,
    /// The shards' weights, which with their order decide where a row goes.
    pub(super) weights: Vec<u32>,
    pub(super) abilities: Abilities,
}

impl ChStore {
    pub fn connect(address: &Address, stall_timeout: Duration, cancel: &Cancel) -> Result<ChStore> {
        let entry = Node::new(address, stall_timeout, cancel);
        let names = sql::list(SETTINGS.map(|(name, _)| sql::string(name)));
        let (settable, has_time, has_all_years): (Vec<String>, bool, bool) = entry
            .rows(&format!(
                "SELECT groupArrayIf(name, name IN ({names}) AND NOT readonly), \
                 toBool(countIf(name = 'enable_time_time64_type' AND value = '1')), \
                 toBool(toString(toDate32OrZero('0001-01-01')) = '0001-01-01') FROM system.settings"
            ))?
            .pop()
            .unwrap_or_default();
        let mut own = entry.clone();
        own.settings = SETTINGS.map(|(name, value)| (name, value.to_owned())).to_vec();
        own.settings.retain(|(name, _)| settable.iter().any(|known| known == name));
        let (nodes, weights) = match &address.cluster {
            Some(cluster) => shards(&own, cluster, address.is_secure)?.into_iter().unzip(),
            None => (vec![own], Vec::new()),
        };
        let abilities = Abilities { has_time, has_all_years };
        Ok(ChStore { address: address.clone(), entry, nodes, weights, abilities })
    }

    pub(super) fn first(&self) -> &Node {
        &self.nodes[0]
    }

    pub(super) fn cluster(&self) -> Option<&str> {
        self.address.cluster.as_deref()
    }

    pub(super) fn table(&self, table: &TargetName) -> Table {
        let database = table.schema.as_ref().unwrap_or(&self.address.database);
        Table { database: database.clone(), name: table.name.clone() }
    }

    /// Runs `work` on all nodes at once.
    pub(super) fn on_each<T: Send>(&self, work: impl Fn(&Node) -> Result<T> + Sync) -> Result<Vec<T>> {
        parallel_map(&self.nodes, self.nodes.len(), work)
    }

    pub(super) fn execute(&self, sql: &str) -> Result<()> {
        self.on_each(|node| node.execute(sql)).map(drop)
    }

    /// The number of `rows`, which is what follows FROM, on all nodes together.
    pub(super) fn count(&self, rows: impl std::fmt::Display + Sync) -> Result<u64> {
        Ok(self.on_each(|node| node.count(&rows))?.iter().sum())
    }
}

/// Each shard's node and weight.
fn shards(entry: &Node, cluster: &str, is_secure: bool) -> Result<Vec<(Node, u32)>> {
    let name = sql::string(cluster);
    let replicas: Vec<(u32, u32, String, u8)> = entry.rows(&format!(
        "SELECT replica_num, shard_weight, host_name, is_local FROM system.clusters WHERE cluster = {name} \
         ORDER BY shard_num"
    ))?;
    if replicas.is_empty() {
        let known: Vec<(String,)> = entry.rows("SELECT DISTINCT cluster FROM system.clusters")?;
        return Err(Error::usage(format!("ClickHouse at {} knows no cluster {cluster}", entry.label))
            .with_optional_hint(did_you_mean(cluster, known.iter().map(|(name,)| name))));
    } else if replicas.iter().any(|(replica, ..)| *replica > 1) {
        return Err(Error::refused(format!("the cluster {cluster} has replicas, which decant can't keep level"))
            .with_hint("name a cluster with one replica for each shard"));
    } else if replicas.iter().filter(|(.., is_local)| *is_local == 1).count() != 1 {
        return Err(Error::usage(format!("ClickHouse at {} is not one of the shards of {cluster}", entry.label)));
    }
    let ports: Vec<(u16,)> = entry.rows(&format!(
        "SELECT port FROM cluster({name}, view(SELECT getServerPort('{}_port') AS port)) ORDER BY _shard_num",
        if is_secure { "https" } else { "http" }
    ))?;
    let shard = |((_, weight, host, is_local), (port,)): ((_, _, String, _), _)| match is_local {
        1 => (entry.clone(), weight),
        _ if host.contains(':') => (entry.at(format!("[{host}]:{port}")), weight),
        _ => (entry.at(format!("{host}:{port}")), weight),
    };
    Ok(replicas.into_iter().zip(ports).map(shard).collect())
}
