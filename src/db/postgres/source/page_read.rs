//! Deciding whether page read applies to a table, and how its tuples are laid out.

use std::collections::HashMap;

use tokio_postgres::types::Type;

use super::catalog::{self, Attribute, Leaf};
use super::decode::{Layout, StoredColumn};
use super::fields::Field;
use super::queries::{Queries, READ_ROWS};
use super::session::Session;
use super::setup::FORMAT;
use super::snapshot::{Facts, Snapshot};
use crate::model::{CopyOptions, Error, ErrorKind, ReadMode, Result};

/// The major versions whose page format the property test has been run against.
const TESTED_VERSIONS: std::ops::RangeInclusive<u32> = 14..=18;
/// The function's guards cost about what it saves on this many blocks, which adds up over many relations.
const WORTHWHILE_BLOCKS: u64 = 128;
const MANY_RELATIONS: usize = 32;
/// An array's header in its binary form, with one dimension, and its first element's length.
const ARRAY_PREFIX_BYTES: usize = 24;

/// Whether page read can be used in this database at all. `Err` says why not.
pub struct Installation(Result<(), String>);

impl Installation {
    pub fn find(session: &mut Session, facts: &Facts) -> Result<Installation> {
        let function = session.query(include_str!("sql/page_read_installed.sql"), &[])?.pop();
        let obstacle = match function {
            None => "it is not set up; a superuser can run decant setup page-read".to_owned(),
            Some(row)
                if !row.get::<_, bool>("from_superuser") || row.get::<_, Option<&str>>("format") != Some(FORMAT) =>
            {
                "its function is not this release's; a superuser can run decant setup page-read again".to_owned()
            }
            Some(row) if !row.get::<_, bool>("granted") => {
                "this role may not use it; a superuser can run decant setup page-read --grant ROLE".to_owned()
            }
            _ if facts.standby => "the source is a standby".to_owned(),
            _ if facts.encoding != "UTF8" => format!("the database's encoding is {}", facts.encoding),
            _ if !TESTED_VERSIONS.contains(&facts.major_version) => {
                format!("it is not tested on PostgreSQL {}", facts.major_version)
            }
            _ => return Ok(Installation(Ok(()))),
        };
        Ok(Installation(Err(obstacle)))
    }
}

/// The layout of each leaf to read by page, by its oid. The inner `Err` says why page read doesn't apply.
pub fn layouts(
    snapshot: &Snapshot,
    queries: &Queries,
    fields: &[Field],
    options: &CopyOptions,
) -> Result<Result<HashMap<u32, Layout>, String>> {
    let are_few = snapshot.entries.len() + queries.leaves.len() <= MANY_RELATIONS || options.read == ReadMode::Pages;
    let is_worthwhile = |leaf: &&Leaf| are_few || leaf.segment.blocks >= Some(WORTHWHILE_BLOCKS);
    let obstacle = if let Err(obstacle) = &snapshot.page_read.0 {
        obstacle.clone()
    } else if snapshot.templates.is_edited(READ_ROWS) {
        format!("{} is edited", READ_ROWS.0)
    } else if options.filter.is_some() {
        "only the server can apply --where".to_owned()
    } else if let Some(field) = fields.iter().find(|field| !field.on_pages) {
        format!("only the server can produce column {}", field.quoted())
    } else if !queries.by_leaf() {
        "the partitions can be read only through their parent".to_owned()
    } else if let Some(leaf) = queries.leaves.iter().find(|leaf| leaf.segment.blocks.is_none()) {
        format!("{} has no heap pages", leaf.name)
    } else if !queries.leaves.is_empty() && !queries.leaves.iter().any(|leaf| is_worthwhile(&leaf)) {
        "among many tables or partitions, COPY is quicker for small ones".to_owned()
    } else {
        let each = |session: &mut Session| {
            queries
                .leaves
                .iter()
                .filter(is_worthwhile)
                .map(|leaf| Ok((leaf.segment.id, layout(session, snapshot, queries, leaf, fields)?)))
                .collect()
        };
        match snapshot.pool.on_leader(each) {
            Err(refusal) if matches!(refusal.kind(), ErrorKind::Database | ErrorKind::Refused) => refusal.to_string(),
            layouts => return layouts.map(Ok),
        }
    };
    Ok(Err(obstacle))
}

fn layout(
    session: &mut Session,
    snapshot: &Snapshot,
    queries: &Queries,
    leaf: &Leaf,
    fields: &[Field],
) -> Result<Layout> {
    // Asking for no pages runs the function's guards. Among them: there are no dropped columns to step over.
    session.query(&queries.pages(leaf, &(0..0)), &[])?;
    let names: Vec<_> = fields.iter().map(|field| &field.attribute.name).collect();
    let sql = include_str!("sql/missing_values.sql");
    let missing = session.query(sql, &[(&leaf.segment.id, Type::OID), (&names, Type::TEXT_ARRAY)])?;
    let missing: HashMap<&str, &[u8]> = missing.iter().map(|row| (row.get("name"), row.get("value"))).collect();

    let stored = |(index, attribute): (usize, &Attribute)| {
        let output = names.iter().position(|name| **name == attribute.name);
        // A length of -2 is a C string, and a leaf may compute a column that its parent stores.
        if attribute.length < -1 || attribute.number as usize != index + 1 || (attribute.is_virtual && output.is_some())
        {
            return Err(Error::refused(format!("the layout of {} is not supported", leaf.name)));
        }
        Ok(StoredColumn {
            length: u32::try_from(attribute.length).ok(),
            alignment: match attribute.alignment {
                b's' => 2,
                b'i' => 4,
                b'd' => 8,
                _ => 1,
            },
            output,
            packing: output.and_then(|output| fields[output].packing.clone()),
            missing: missing
                .get(&*attribute.name)
                .and_then(|array| array.get(ARRAY_PREFIX_BYTES..))
                .map(<[u8]>::to_vec),
        })
    };
    let known = snapshot.entries.get(&leaf.segment.id).map(|entry| entry.attributes.clone());
    let attributes = known.map_or_else(|| catalog::attributes(session, leaf.segment.id), Ok)?;
    Ok(Layout::new(attributes.iter().enumerate().map(stored).collect::<Result<_>>()?))
}
