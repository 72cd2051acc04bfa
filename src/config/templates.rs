//! `data_copy.xml`: the SQL that decant sends, as named blocks with `%TAG%` placeholders.

use std::collections::BTreeMap;

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use crate::model::{Error, Result, did_you_mean};

const DEFAULTS: &str = include_str!("../../data_copy.xml");
const MAX_FILE_BYTES: u64 = 1 << 20;

/// The name of a block.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Block(pub &'static str);

#[derive(Debug, Clone, PartialEq, Eq)]
enum Piece {
    Text(String),
    Tag(String),
}

#[derive(Debug, Clone)]
struct Template {
    default: Vec<Piece>,
    edited: Option<Vec<Piece>>,
}

#[derive(Debug, Clone)]
pub struct Templates(BTreeMap<String, Template>);

/// The override files in a project's folder: `data_copy.xml` and `customsql.xml`.
pub fn sql_templates_in(folder: &Path) -> Vec<PathBuf> {
    let files = ["data_copy.xml", "customsql.xml"].map(|name| folder.join(name));
    files.into_iter().filter(|file| file.is_file()).collect()
}

impl Templates {
    /// The compiled-in blocks, overridden by each file in turn.
    pub fn load(files: &[PathBuf]) -> Result<Templates> {
        let defaults = parse_blocks(DEFAULTS)?.into_iter();
        let mut templates =
            Templates(defaults.map(|block| (block.name, Template { default: block.pieces, edited: None })).collect());
        for file in files {
            super::read_text(file, MAX_FILE_BYTES)
                .and_then(|xml| templates.apply(&xml))
                .map_err(|error| error.context(file.display()))?;
        }
        Ok(templates)
    }

    /// Like [`load`](Self::load). With no files, it reads the defaults only once.
    pub fn shared(files: &[PathBuf]) -> Result<Arc<Templates>> {
        static UNEDITED: LazyLock<Result<Arc<Templates>>> = LazyLock::new(|| Templates::load(&[]).map(Arc::new));
        if files.is_empty() { UNEDITED.clone() } else { Templates::load(files).map(Arc::new) }
    }

    pub fn apply(&mut self, xml: &str) -> Result<()> {
        for ParsedBlock { name, line, pieces } in parse_blocks(xml)? {
            let fail = |problem: String| Error::usage(format!("line {line}: {problem}"));
            let Some(template) = self.0.get_mut(&name) else {
                return Err(
                    fail(format!("unknown block {name}")).with_optional_hint(did_you_mean(&name, self.0.keys()))
                );
            };
            let (known, used) = (tags(&template.default), tags(&pieces));
            check_tags(&pieces, &known).map_err(|error| error.context(format!("line {line}: {name}")))?;
            if let Some(tag) = known.iter().find(|tag| !used.contains(tag)) {
                return Err(fail(format!("{name} lacks the required tag %{tag}%, in capital letters")));
            }
            template.edited = Some(pieces).filter(|pieces| *pieces != template.default);
        }
        Ok(())
    }

    pub fn is_edited(&self, block: Block) -> bool {
        self.0[block.0].edited.is_some()
    }

    /// The block with each tag replaced. Values are never searched for more tags.
    pub fn render(&self, block: Block, values: &[(&str, &str)]) -> String {
        let template = &self.0[block.0];
        fill(template.edited.as_ref().unwrap_or(&template.default), values)
    }

    /// Like [`render`](Self::render), as if nothing was edited.
    pub fn render_default(&self, block: Block, values: &[(&str, &str)]) -> String {
        fill(&self.0[block.0].default, values)
    }

    /// The text of every edit, for fingerprints.
    pub fn edits(&self) -> String {
        let edits = self.0.iter().filter_map(|(name, template)| Some((name, template.edited.as_ref()?)));
        edits.map(|(name, pieces)| format!("{name} {pieces:?}\n")).collect()
    }
}

/// Text with tags, outside `data_copy.xml`.
pub struct Tagged(Vec<Piece>);

impl Tagged {
    pub fn parse(text: &str, known: &[&str]) -> Result<Tagged> {
        let pieces = split_tags(text);
        check_tags(&pieces, known).map(|()| Tagged(pieces))
    }

    pub fn has(&self, tag: &str) -> bool {
        tags(&self.0).contains(&tag)
    }

    pub fn fill(&self, values: &[(&str, &str)]) -> String {
        fill(&self.0, values)
    }
}

fn check_tags(pieces: &[Piece], known: &[&str]) -> Result<()> {
    let Some(tag) = tags(pieces).into_iter().find(|tag| !known.contains(tag)) else { return Ok(()) };
    Err(Error::usage(format!("unknown tag %{tag}%")).with_hint(format!(
        "the tags are %{}%. Write %% for a percent sign before capital letters",
        known.join("%, %")
    )))
}

fn fill(pieces: &[Piece], values: &[(&str, &str)]) -> String {
    let value = |tag: &str| values.iter().find(|(name, _)| *name == tag).expect("callers supply every tag").1;
    pieces
        .iter()
        .map(|piece| match piece {
            Piece::Text(text) => text,
            Piece::Tag(tag) => value(tag),
        })
        .collect()
}

fn tags(pieces: &[Piece]) -> Vec<&str> {
    let mut tags: Vec<_> =
        pieces.iter().filter_map(|piece| if let Piece::Tag(tag) = piece { Some(tag.as_str()) } else { None }).collect();
    tags.sort_unstable();
    tags.dedup();
    tags
}

struct ParsedBlock {
    name: String,
    line: u32,
    pieces: Vec<Piece>,
}

fn parse_blocks(xml: &str) -> Result<Vec<ParsedBlock>> {
    // The parser recurses, so a limit on nodes is also the limit on nesting.
    let options = roxmltree::ParsingOptions { nodes_limit: 1000, ..Default::default() };
    let document = roxmltree::Document::parse_with_options(xml, options).map_err(|error| {
        Error::usage(format!("it is not valid XML: {error}")).with_hint("inside SQL, write < as &lt; and & as &amp;")
    })?;
    let is_block = |node: &roxmltree::Node| node.tag_name().name().eq_ignore_ascii_case("SqlQuery");
    let root = document.root_element();
    let elements =
        if is_block(&root) { vec![root] } else { root.children().filter(|node| node.is_element()).collect() };

    let mut blocks: Vec<ParsedBlock> = Vec::new();
    for element in elements {
        let line = document.text_pos_at(element.range().start).row;
        let fail = |problem: &str| Err(Error::usage(format!("line {line}: {problem}")));
        let name = element.attributes().find(|attribute| attribute.name().eq_ignore_ascii_case("name"));
        let Some(name) = name.filter(|_| is_block(&element)).map(|name| name.value().trim().to_uppercase()) else {
            return fail("expected <SqlQuery name=\"...\">");
        };
        if element.children().any(|node| node.is_element()) {
            return fail("a block holds only SQL, with < written as &lt;");
        }
        if blocks.iter().any(|block| block.name == name) {
            return fail(&format!("{name} is given twice"));
        }
        let sql: String = element.children().filter(|node| node.is_text()).filter_map(|node| node.text()).collect();
        blocks.push(ParsedBlock { name, line, pieces: split_tags(sql.trim().trim_end_matches(';').trim_end()) });
    }
    Ok(blocks)
}

fn split_tags(mut sql: &str) -> Vec<Piece> {
    let is_tag = |word: &str| {
        word.starts_with(|c: char| c.is_ascii_uppercase()) && word.chars().all(|c| c.is_ascii_uppercase() || c == '_')
    };
    let (mut pieces, mut text) = (Vec::new(), String::new());
    while let Some((before, after)) = sql.split_once('%') {
        text.push_str(before);
        match after.split_once('%') {
            Some((tag, rest)) if is_tag(tag) => {
                pieces.extend([Piece::Text(std::mem::take(&mut text)), Piece::Tag(tag.to_owned())]);
                sql = rest;
            }
            _ => {
                text.push('%');
                sql = after.strip_prefix('%').unwrap_or(after);
            }
        }
    }
    pieces.push(Piece::Text(text + sql));
    pieces
}

#[cfg(test)]
mod tests {
    use super::*;

    const DROP: Block = Block("DUCKDB_DROP_TABLE");

    fn with(xml: &str) -> Result<Templates> {
        let mut templates = Templates::load(&[])?;
        templates.apply(xml).map(|()| templates)
    }

    fn with_drop(sql: &str) -> Result<Templates> {
        with(&format!("<Any>\n<SqlQuery name='DUCKDB_DROP_TABLE'>{sql}</SqlQuery></Any>"))
    }

    #[test]
    fn values_and_percent_signs_stay_text() {
        let templates = with_drop("x %TABLE% LIKE '%a%' '%%B%%' 5 % 2;").unwrap();
        assert_eq!(templates.render(DROP, &[("TABLE", "%TABLE%")]), "x %TABLE% LIKE '%a%' '%B%' 5 % 2");
    }

    #[test]
    fn a_copy_of_the_defaults_edits_nothing_however_it_was_saved() {
        let saved = format!("\u{feff}{}", DEFAULTS.replace('\n', "\r\n").replace("name=\"DUCKDB_", "Name=\"duckdb_"));
        assert_eq!(with(&saved).unwrap().edits(), "");
    }

    #[test]
    fn mistakes_are_named_with_their_line() {
        let message = |result: Result<Templates>| result.unwrap_err().to_string();
        assert_eq!(message(with_drop("%TABLE% %TABEL%")), "line 2: DUCKDB_DROP_TABLE: unknown tag %TABEL%");
        assert!(message(with_drop("drop table t")).contains("lacks the required tag %TABLE%"));
        let unknown = with("<SqlQuery name='DUCKDB_DROP_TABEL'>%TABLE%</SqlQuery>").unwrap_err();
        assert_eq!(unknown.hint(), Some("did you mean DUCKDB_DROP_TABLE?"));
        assert!(message(with(&"<a>".repeat(200_000))).contains("not valid XML"));
    }
}
