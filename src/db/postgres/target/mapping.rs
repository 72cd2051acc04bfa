//! Giving staged values the types of the table's columns, which are matched by name. No value may change on the way.

use super::definition::ColumnDefinition;
use super::{join, name_list, quote_literal};
use crate::db::postgres::digests;
use crate::db::refusals;
use crate::model::{Column, Native, Result, TargetName, quote_ident};

const STRINGS: [&str; 4] = ["text", "character varying", "bpchar", "name"];
pub const WHOLE_NUMBERS: [&str; 3] = ["smallint", "integer", "bigint"];
const FLOATS: [&str; 2] = ["real", "double precision"];
const OTHER_NUMBERS: [&str; 2] = ["numeric", "money"];
/// Types within one of these mean the same by a value.
const KINDRED: [&[&str]; 3] =
    [&["date", "timestamp without time zone"], &["json", "jsonb"], &["\"bit\"", "bit varying"]];

pub fn native(column: &Column) -> &Native {
    column.native.as_ref().expect("a PostgreSQL target is sent the native form")
}

/// The statements that make a session read and write these columns' text as the source did.
pub fn text_settings(columns: &[Column]) -> String {
    let settings = columns.iter().map(|column| &native(column).text_settings).find(|settings| !settings.is_empty());
    settings
        .into_iter()
        .flatten()
        .map(|(name, value)| format!("SET LOCAL {name} = {};", quote_literal(value)))
        .collect()
}

/// The MD5 of these staged columns.
pub fn staged_digest(columns: &[Column], names: &[String]) -> String {
    let named = names.iter().filter_map(|name| columns.iter().find(|column| column.name == *name));
    digests::of_native(named.map(|column| (quote_ident(&column.name), native(column))))
}

fn is_number(ty: &str) -> bool {
    [&WHOLE_NUMBERS[..], &FLOATS, &OTHER_NUMBERS].concat().contains(&ty)
}

fn element(ty: &str) -> &str {
    ty.trim_end_matches("[]")
}

/// A staged column and the table's.
#[derive(Debug, Clone)]
pub struct Pair {
    pub ours: Native,
    pub theirs: ColumnDefinition,
}

impl Pair {
    fn name(&self) -> String {
        quote_ident(&self.theirs.name)
    }

    fn means_the_same(&self) -> bool {
        let (ours, theirs) = (&*self.ours.base, &*self.theirs.base);
        let both = |is_such: &dyn Fn(&str) -> bool| is_such(element(ours)) && is_such(element(theirs));
        let alike = element(ours) == element(theirs)
            || [ours, theirs].iter().any(|ty| STRINGS.contains(&element(ty)))
            || both(&is_number)
            || KINDRED.iter().any(|kindred| both(&|ty| kindred.contains(&ty)));
        alike && ours.ends_with("[]") == theirs.ends_with("[]") || STRINGS.contains(&ours) || STRINGS.contains(&theirs)
    }

    /// Whether COPY can put the bytes straight in the table's type, with no change and no refusal.
    pub fn is_direct(&self) -> bool {
        let (ours, theirs) = (&*self.ours.base, &*self.theirs.data_type);
        theirs == self.ours.sent_as
            || theirs == ours && ours != "\"bit\"" && ours != "bpchar"
            || STRINGS[..2].contains(&ours) && STRINGS[..2].contains(&theirs)
    }

    /// The staged value in the table's type, cut or rounded if it must be.
    fn cast(&self) -> String {
        let (name, ours, theirs) = (self.name(), element(&self.ours.base), element(&self.theirs.base));
        let brackets = if self.theirs.base.ends_with("[]") { "[]" } else { "" };
        let by_way_of = match () {
            () if ours == theirs => String::new(),
            // A float's own cast keeps 15 digits.
            () if FLOATS.contains(&ours) && OTHER_NUMBERS.contains(&theirs) => format!("::text::numeric{brackets}"),
            () if is_number(ours) && theirs == "money" => format!("::numeric{brackets}"),
            () if STRINGS.contains(&ours) || STRINGS.contains(&theirs) && !brackets.is_empty() => "::text".to_owned(),
            () => String::new(),
        };
        format!("{name}{by_way_of}::{}", self.theirs.data_type)
    }

    /// `value`, of the table's type, in the type that was sent.
    fn back(&self, value: &str) -> String {
        let (ours, theirs) = (&*self.ours.base, &*self.theirs.base);
        let brackets = if ours.ends_with("[]") { "[]" } else { "" };
        match () {
            // As the source writes such a type. A cast would add /32 to an inet.
            () if STRINGS.contains(&ours) && !STRINGS.contains(&theirs) => {
                format!("(CASE WHEN num_nulls({value}) = 0 THEN concat({value}) END)")
            }
            () if element(theirs) == "money" => format!("({value})::numeric{brackets}::{ours}"),
            () if element(ours) == "numeric" && FLOATS.contains(&element(theirs))
                || STRINGS.contains(&element(ours))
                || STRINGS.contains(&element(theirs)) =>
            {
                format!("({value})::text::{ours}")
            }
            () => format!("({value})::{ours}"),
        }
    }

    /// The staged value in the table's type. One that would not come back the same raises an error.
    pub fn converted(&self) -> String {
        let (name, cast, ours) = (self.name(), self.cast(), &self.ours);
        // Whole numbers raise their own errors, and who defines a column as jsonb asks for its normal form.
        let is_exact = self.is_direct()
            || self.theirs.data_type == ours.declared && element(&ours.base) != "numeric"
            || [&ours.base, &self.theirs.base].iter().all(|ty| WHOLE_NUMBERS.contains(&element(ty)))
            || element(&self.theirs.base) == "jsonb";
        let same = match is_number(element(&ours.base)) {
            _ if is_exact => return cast,
            true => format!("{} = {name}", self.back(&cast)),
            false => format!("{}::text COLLATE \"C\" = {name}::text", self.back(&cast)),
        };
        format!("CASE WHEN 1 / ({same})::integer = 1 THEN {cast} END")
    }

    /// The value of `t`, the table's row, in a form that can be compared with a staged one, also if that doesn't fit.
    fn comparable(&self) -> String {
        let (value, types) = (format!("t.{}", self.name()), [&*self.ours.base, &*self.theirs.base]);
        let compares = |ty: &&str| WHOLE_NUMBERS.contains(ty) || *ty == "numeric";
        let is_plain_text = |ty: &&str| STRINGS[..2].contains(ty);
        if types[0] == types[1] || types.iter().all(compares) || types.iter().all(is_plain_text) {
            value
        } else {
            self.back(&value)
        }
    }
}

#[derive(Debug, Clone)]
pub struct Mapping {
    pub pairs: Vec<Pair>,
    /// The table's columns that the source has no value for, and that aren't computed.
    pub others: Vec<ColumnDefinition>,
}

impl Mapping {
    /// Refuses a table that lacks a column, or would change what a value means.
    pub fn new(table: &TargetName, staged: &[Column], columns: &[ColumnDefinition]) -> Result<Mapping> {
        let pair = |column: &Column| {
            let theirs = columns.iter().find(|theirs| theirs.name == column.name);
            let theirs = theirs.ok_or_else(|| refusals::no_such_column(table, &column.name))?;
            let pair = Pair { ours: native(column).clone(), theirs: theirs.clone() };
            match pair.means_the_same() {
                true => Ok(pair),
                false => Err(refusals::other_meaning(table, &column.name, &theirs.data_type, &pair.ours.declared)),
            }
        };
        let is_other =
            |theirs: &&ColumnDefinition| !theirs.generated && staged.iter().all(|column| column.name != theirs.name);
        Ok(Mapping {
            pairs: staged.iter().map(pair).collect::<Result<_>>()?,
            others: columns.iter().filter(is_other).cloned().collect(),
        })
    }

    /// The table's own columns that a new row leaves NULL.
    pub fn left_blank(&self) -> impl Iterator<Item = &ColumnDefinition> {
        self.others.iter().filter(|column| column.default.is_none() && column.identity.is_empty())
    }

    /// The table's columns that staged values are written to.
    pub fn stored(&self) -> impl Iterator<Item = &ColumnDefinition> {
        self.pairs.iter().map(|pair| &pair.theirs).filter(|theirs| !theirs.generated)
    }

    pub fn column_list(&self) -> String {
        name_list(self.stored().map(|column| &column.name))
    }

    fn named<'a>(&'a self, names: &'a [String]) -> impl Iterator<Item = &'a Pair> {
        names.iter().filter_map(|name| self.pairs.iter().find(|pair| pair.theirs.name == *name))
    }

    /// The staged `rows` in the table's types. Both stand after FROM.
    pub fn converted(&self, rows: &str) -> String {
        if self.pairs.iter().all(|pair| pair.theirs.data_type == pair.ours.sent_as) {
            return rows.to_owned();
        }
        let columns = self.pairs.iter().map(|pair| format!("{} AS {}", pair.converted(), pair.name()));
        format!("(SELECT {} FROM {rows} AS staged)", join(columns, ", "))
    }

    /// This column of `t`, the table's row, fit to compare with a staged value.
    pub fn comparable(&self, name: &String) -> String {
        self.named(std::slice::from_ref(name)).map(Pair::comparable).collect()
    }

    /// The MD5 of these columns of the table, which is the source's for the same values.
    pub fn digest(&self, names: &[String]) -> String {
        digests::of_native(self.named(names).map(|pair| {
            let (name, types) = (pair.name(), [&*pair.ours.base, &*pair.theirs.base]);
            let needs_no_cast = types[0] == types[1]
                || types.iter().all(|ty| WHOLE_NUMBERS.contains(ty))
                || types.iter().all(|ty| STRINGS.contains(ty));
            (if needs_no_cast { name } else { pair.back(&name) }, &pair.ours)
        }))
    }
}
