//! Cutting a client's text into statements and tokens. DuckDB's own parser judges what is made of them.

use crate::config::quoted_length;

#[derive(Debug, Clone)]
pub struct Token {
    /// The spaces and comments before it.
    pub gap: String,
    pub text: String,
}

impl Token {
    /// Whether it is this word or sign, in any letter case or quoted. `word` is in lower case.
    pub fn is(&self, word: &str) -> bool {
        self.text.eq_ignore_ascii_case(word)
            || self.text.strip_prefix('"').and_then(|t| t.strip_suffix('"')) == Some(word)
    }

    /// The number in `$1`.
    pub fn parameter(&self) -> Option<usize> {
        self.text.strip_prefix('$')?.parse().ok().filter(|number| (1..=65_535).contains(number))
    }

    /// In lower case, and without quotes.
    pub fn plain(&self) -> String {
        self.text.trim_matches(['\'', '"']).to_lowercase()
    }
}

fn is_in_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_' || c == '$'
}

/// The statements that aren't empty.
pub fn statements(mut sql: &str) -> Vec<Vec<Token>> {
    let (mut statements, mut tokens, mut gap) = (Vec::new(), Vec::new(), String::new());
    while let Some(first) = sql.chars().next() {
        let word = || Some(sql.find(|c| !is_in_word(c)).unwrap_or(sql.len())).filter(|length| *length > 0);
        let text;
        (text, sql) = sql.split_at(quoted_length(sql).or_else(word).unwrap_or(first.len_utf8()));
        if first.is_whitespace() || text.starts_with("--") || text.starts_with("/*") {
            gap += text;
        } else if text == ";" {
            statements.push(std::mem::take(&mut tokens));
        } else {
            tokens.push(Token { gap: std::mem::take(&mut gap), text: text.to_owned() });
        }
    }
    statements.into_iter().chain([tokens]).filter(|tokens| !tokens.is_empty()).collect()
}
