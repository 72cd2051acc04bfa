//! Handing a table's files to the user's programs.

use std::fs::{self, File};
use std::path::Path;

use super::manifest::{self, Manifest};
use super::places::{Places, at};
use crate::config::{Tagged, read_text};
use crate::model::{Cancel, Error, Loader, Result, TargetName, may_hold_password, quote_ident};
use crate::program::{self, Program};

/// Where it stands, a line is written, or a command is run, for each file.
const FILE: &str = "FILE";
const TAGS: [&str; 8] = [FILE, "FOLDER", "MANIFEST", "CONTROL_FILE", "TABLE", "COLUMNS", "DELIMITER", "ROWS"];
const MAX_TEMPLATE_BYTES: u64 = 1 << 20;

fn parse_each<'a>(texts: impl Iterator<Item = &'a str>) -> Result<Vec<Tagged>> {
    let hidden = |_| Error::usage("a connection string has a % before capital letters").with_hint("write %% for each");
    let parse =
        |text| Tagged::parse(text, &TAGS).map_err(|error| if may_hold_password(text) { hidden(error) } else { error });
    texts.map(parse).collect()
}

fn control_lines(loader: &Loader) -> Result<Option<Vec<Tagged>>> {
    let read = |path: &Path| parse_each(read_text(path, MAX_TEMPLATE_BYTES)?.lines());
    loader.control_template.as_deref().map(|path| read(path).map_err(|error| error.context(path.display()))).transpose()
}

/// Finds its programs, and reads its template.
pub fn check_loader(loader: &Loader) -> Result<()> {
    let has_control = control_lines(loader)?.is_some();
    for words in loader.commands() {
        program::find(&words[0], &Path::new(".").join(&loader.folder))?;
        let words = parse_each(words.iter().map(String::as_str))?;
        if !has_control && words.iter().any(|word| word.has("CONTROL_FILE")) {
            return Err(Error::usage("%CONTROL_FILE% needs a --control-template"));
        }
    }
    Ok(())
}

/// Refuses what could end a line or a string in a control file, and so be read as a command.
pub fn check_names<'a>(root: &Path, mut names: impl Iterator<Item = &'a String>) -> Result<()> {
    let is_odd = |c: char| c.is_control() || "'\"\\`".contains(c);
    let problem = match names.find(|name| name.contains(is_odd) || name.contains("$(") || name.contains("${")) {
        Some(name) => format!("the name {name:?}"),
        None if root.to_string_lossy().contains(is_odd) => "the target's folder".to_owned(),
        None => return Ok(()),
    };
    Err(Error::refused(format!(
        "{problem} holds a quote, a backslash, a line break or $(, which a loader could misread"
    ))
    .with_hint("copy to another name, or copy a view that renames the column"))
}

pub struct Delivery<'a> {
    pub loader: &'a Loader,
    pub table: &'a TargetName,
    pub places: &'a Places,
    pub manifest: &'a Manifest,
    pub lock: &'a File,
}

impl Delivery<'_> {
    /// `texts` with their tags filled in: once, or once for each file.
    fn fill(&self, texts: &[Tagged]) -> Vec<Vec<String>> {
        let (Places { table: folder, own }, Manifest { files, columns, form, rows, .. }) = (self.places, self.manifest);
        let shown = |path: &Path| path.display().to_string();
        let table: Vec<_> = self.table.schema.iter().chain([&self.table.name]).map(|part| quote_ident(part)).collect();
        let columns: Vec<_> = columns.iter().map(|column| quote_ident(&column.name)).collect();
        let times = if texts.iter().any(|text| text.has(FILE)) { files.len() } else { 1 };
        let fill = |file: &manifest::DataFile| {
            let paths = [&folder.join(&file.name), folder, &folder.join(manifest::NAME), &own.join("control")];
            let others = [table.join("."), columns.join(", "), form.delimiter.to_string(), rows.to_string()];
            let values = [paths.map(|path| shown(path)), others].concat();
            let values: Vec<_> = TAGS.into_iter().zip(values.iter().map(String::as_str)).collect();
            texts.iter().map(|text| text.fill(&values)).collect()
        };
        files[..times].iter().map(fill).collect()
    }

    /// Returns whether there was anything to do.
    pub fn run(&self, cancel: &Cancel) -> Result<bool> {
        let (loader, own) = (self.loader, &self.places.own);
        if let Some(lines) = control_lines(loader)? {
            let lines = lines.chunks(1).flat_map(|line| self.fill(line)).flatten();
            fs::write(own.join("control"), lines.map(|line| line + "\n").collect::<String>()).map_err(at(own))?;
        }
        if !loader.runs_a_program() {
            return Ok(loader.control_template.is_some());
        }
        let path = own.join("loader.log");
        let log = File::create(&path).map_err(at(&path))?;
        let run = |what: &str, words: &[String], cancel: &Cancel| {
            let commands = self.fill(&parse_each(words.iter().map(String::as_str))?);
            commands.iter().filter(|words| !words.is_empty()).try_for_each(|words| {
                Program { words, folder: &loader.folder, lock: self.lock, log: (&log, &path), variables: &[] }
                    .run(cancel)
                    .map_err(|error| error.context(what))
            })
        };
        let loaded =
            run("--before-load", &loader.before, cancel).and_then(|()| run("the loader", &loader.command, cancel));
        // It restores what the first dropped, so a stop must not skip it.
        let restored =
            run("--after-load", &loader.after, &if cancel.is_cancelled() { Cancel::default() } else { cancel.clone() });
        match (loaded, restored) {
            (Err(first), Err(second)) => Err(first.with_hint(format!("then {second}"))),
            (loaded, restored) => loaded.and(restored).map(|()| true),
        }
    }
}
