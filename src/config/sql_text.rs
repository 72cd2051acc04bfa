//! Putting values into a user's SQL so that they stay values, whatever they hold and wherever they stand.

use super::DatabaseKind;
use crate::model::{Error, Result, Value, quote_ident, quote_literal};

#[derive(Debug, Clone, PartialEq)]
pub enum Piece {
    /// The user wrote it.
    Text(String),
    /// With the parameter or function that it came from.
    Value(String, Value),
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum Place {
    #[default]
    Open,
    String {
        has_escapes: bool,
    },
    /// With its quote.
    Name(char),
    LineComment,
    /// They nest.
    Comment(u32),
}

/// Where the SQL so far has got to.
#[derive(Default)]
struct Reader {
    place: Place,
    /// The dollar quotes that are open, each with its dollars. What they hold is read as SQL, as a function's body is.
    dollar_tags: Vec<String>,
    /// How much has been read.
    position: usize,
    /// There a backslash escapes in every string and name, and there are more ways to quote and to comment.
    is_clickhouse: bool,
}

fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

impl Reader {
    fn catch_up(&mut self, sql: &str) {
        self.read_while(sql, |_| true)
    }

    fn read_while(&mut self, sql: &str, goes_on: impl Fn(&Reader) -> bool) {
        while let Some(c) = sql[self.position..].chars().next().filter(|_| goes_on(self)) {
            let (before, rest) = sql.split_at(self.position);
            let closed = self.dollar_tags.iter().position(|tag| rest.starts_with(tag));
            let tag = rest
                .strip_prefix('$')
                .filter(|_| !before.ends_with(is_word))
                .map(|tail| tail.trim_start_matches(is_word))
                .and_then(|tail| tail.strip_prefix('$'));
            let mut length = c.len_utf8();
            match (self.place, c) {
                _ if closed.is_some() => {
                    (self.place, length) = (Place::Open, self.dollar_tags.split_off(closed.unwrap_or(0))[0].len())
                }
                (Place::Open, '$') if tag.is_some() && !rest[1..].starts_with(|c: char| c.is_ascii_digit()) => {
                    length = rest.len() - tag.map_or(0, str::len);
                    self.dollar_tags.push(rest[..length].to_owned());
                }
                (Place::Open, '\'') => {
                    let has_escapes = self.is_clickhouse
                        || before.strip_suffix(['e', 'E']).is_some_and(|earlier| !earlier.ends_with(is_word));
                    self.place = Place::String { has_escapes };
                }
                (Place::Open, '"') => self.place = Place::Name(c),
                (Place::Open, '`') if self.is_clickhouse => self.place = Place::Name(c),
                (Place::Open, _) if self.is_clickhouse && (c == '#' || rest.starts_with("//")) => {
                    self.place = Place::LineComment
                }
                (Place::Name(quote), _) if c == quote => self.place = Place::Open,
                (Place::Open, _) if rest.starts_with("--") => self.place = Place::LineComment,
                (Place::Open, _) if rest.starts_with("/*") => (self.place, length) = (Place::Comment(1), 2),
                (Place::Comment(depth), _) if rest.starts_with("/*") => {
                    (self.place, length) = (Place::Comment(depth + 1), 2)
                }
                (Place::Comment(1), _) if rest.starts_with("*/") => (self.place, length) = (Place::Open, 2),
                (Place::Comment(depth), _) if rest.starts_with("*/") => {
                    (self.place, length) = (Place::Comment(depth - 1), 2)
                }
                (place @ (Place::String { has_escapes: true } | Place::Name(_)), '\\')
                    if self.is_clickhouse || place != Place::Name('"') =>
                {
                    length += rest[1..].chars().next().map_or(0, char::len_utf8)
                }
                (Place::String { .. }, '\'') if rest.starts_with("''") => length = 2,
                (Place::String { .. }, '\'') | (Place::LineComment, '\n') => self.place = Place::Open,
                (Place::LineComment, '\r') if !self.is_clickhouse => self.place = Place::Open,
                _ => {}
            }
            self.position += length;
        }
    }
}

/// The length of the string, quoted name or comment that `sql` begins with, if it begins with one.
pub fn quoted_length(sql: &str) -> Option<usize> {
    let start = usize::from(sql.starts_with("e'") || sql.starts_with("E'"));
    let mut reader = Reader { position: start, ..Reader::default() };
    reader.read_while(sql, |reader| reader.position == start);
    let is_inside = |reader: &Reader| reader.place != Place::Open || !reader.dollar_tags.is_empty();
    is_inside(&reader).then(|| {
        reader.read_while(sql, is_inside);
        reader.position
    })
}

/// The statements of a script, for a database that takes one at a time.
pub fn statements(sql: &str, kind: DatabaseKind) -> Vec<&str> {
    let mut reader = Reader { is_clickhouse: kind == DatabaseKind::Clickhouse, ..Reader::default() };
    let (mut found, mut start, mut has_words) = (Vec::new(), 0, false);
    while let Some(c) = sql[reader.position..].chars().next() {
        let (at, was_open) = (reader.position, reader.place == Place::Open && reader.dollar_tags.is_empty());
        reader.read_while(sql, |reader| reader.position == at);
        has_words |= was_open && is_word(c);
        if was_open && c == ';' {
            found.extend(std::mem::take(&mut has_words).then(|| &sql[start..at]));
            start = reader.position;
        }
    }
    found.into_iter().chain(has_words.then(|| &sql[start..])).collect()
}

/// With `is_name`, the text is a table's name and not SQL, so that a value is always part of a name.
pub fn render(pieces: &[Piece], is_name: bool, kind: DatabaseKind) -> Result<String> {
    let is_clickhouse = kind == DatabaseKind::Clickhouse;
    let (mut sql, mut reader) = (String::new(), Reader { is_clickhouse, ..Reader::default() });
    for (index, piece) in pieces.iter().enumerate() {
        let (origin, value) = match piece {
            Piece::Text(text) => {
                sql += text;
                continue;
            }
            Piece::Value(origin, value) => (origin, value),
        };
        reader.catch_up(&sql);
        let escaped = value.text().replace('\\', r"\\");
        let has_escapes = is_clickhouse || reader.place == Place::String { has_escapes: true };
        let text = if has_escapes { &escaped } else { value.text() };
        let refuse = |problem: &str| Error::usage(format!("{origin} {problem}"));
        let word_follows = pieces[index + 1..].iter().find(|next| **next != Piece::Text(String::new())).is_some_and(
            |next| match next {
                Piece::Text(text) => text.starts_with(is_word),
                Piece::Value(..) => true,
            },
        );
        let is_in_word =
            is_name || sql.ends_with(is_word) || word_follows || sql.ends_with('.') && !matches!(value, Value::Name(_));
        sql += &match (reader.place, value) {
            (Place::LineComment | Place::Comment(_), _) => " ".to_owned(),
            _ if has_escapes && (sql.len() - sql.trim_end_matches('\\').len()) % 2 == 1 => {
                return Err(refuse("follows a backslash, which would escape its first character"));
            }
            _ if !reader.dollar_tags.is_empty() && text.contains('$') => {
                return Err(refuse("holds a dollar sign, which can't stand inside dollar quotes"));
            }
            (Place::Open, Value::Null) if !is_in_word => "NULL".to_owned(),
            (_, Value::Null) => return Err(refuse("is NULL, which can't be part of a name or a string")),

            (Place::String { .. }, _) => text.replace('\'', "''"),
            (Place::Name(quote), _) => text.replace(quote, &format!("{quote}{quote}")),
            _ if is_in_word && !text.is_empty() && text.chars().all(is_word) => text.to_owned(),
            _ if is_in_word => {
                return Err(refuse("is part of a name, and holds more than letters, digits and underscores")
                    .with_hint("put the whole name in double quotes"));
            }
            (_, Value::Number(_)) if text.starts_with('-') => format!("({text})"),
            (_, Value::Number(_)) => text.to_owned(),
            (_, Value::Name(_)) => quote_ident(text),
            (_, Value::Instant(_)) if is_clickhouse => format!("parseDateTime64BestEffort({}, 6)", quote_literal(text)),
            (_, Value::Instant(_)) => format!("TIMESTAMPTZ {}", quote_literal(text)),
            // The space keeps it from joining a string that ends just before.
            (_, Value::Text(_)) if sql.ends_with('\'') => format!(" {}", quote_literal(text)),
            (_, Value::Text(_)) => quote_literal(text),
        };
    }
    Ok(sql)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn on(kind: DatabaseKind, sql: &str, value: &Value) -> Result<String> {
        let (before, after) = sql.split_once('@').unwrap();
        render(
            &[Piece::Text(before.into()), Piece::Value("X".into(), value.clone()), Piece::Text(after.into())],
            false,
            kind,
        )
    }

    fn with(sql: &str, value: &Value) -> Result<String> {
        on(DatabaseKind::Postgresql, sql, value)
    }

    #[test]
    fn in_clickhouse_a_backslash_always_escapes() {
        for (sql, expected) in
            [("@", r"'\\''`'"), (r"'\'@'", r"'\'\\''`'"), ("`@`", r"`\\'```"), ("# '\n@", "# '\n'\\\\''`'")]
        {
            assert_eq!(on(DatabaseKind::Clickhouse, sql, &Value::Text(r"\'`".into())).unwrap(), expected);
        }
        assert_eq!(statements("a '\\';';; `;` b; -- c;", DatabaseKind::Clickhouse), [r"a '\';'", " `;` b"]);
    }

    #[test]
    fn a_value_is_quoted_as_its_place_needs() {
        let text = Value::Text("a'\"\\\n*/".into());
        for (sql, expected) in [
            ("x = @", "x = 'a''\"\\\n*/'"),
            ("'it''s @%'", "'it''s a''\"\\\n*/%'"),
            (r"E'\'@'", "E'\\'a''\"\\\\\n*/'"),
            ("\"t_@\"", "\"t_a'\"\"\\\n*/\""),
            ("-- it's\n@", "-- it's\n'a''\"\\\n*/'"),
            ("/* /* */ @ */", "/* /* */   */"),
            ("$$it's$$, @", "$$it's$$, 'a''\"\\\n*/'"),
            ("DO $x$ f(@) $x$", "DO $x$ f('a''\"\\\n*/') $x$"),
        ] {
            assert_eq!(with(sql, &text).unwrap(), expected);
        }
        assert_eq!(with("1-@", &Value::Number("-1".into())).unwrap(), "1-(-1)");
        assert_eq!(with("part_@", &Value::Number("2020".into())).unwrap(), "part_2020");
        assert_eq!(with("dw.@", &Value::Name("a b".into())).unwrap(), "dw.\"a b\"");
        for (sql, value) in [("part_@", text), ("'@'", Value::Null), ("$$ @ $$", Value::Text("$$".into()))] {
            assert!(with(sql, &value).is_err(), "{sql}");
        }
    }
}
