//! Recognising a filter whose verdict on a row can change only if the row does.

const KEYWORDS: [&str; 17] = [
    "and",
    "or",
    "not",
    "in",
    "is",
    "null",
    "between",
    "like",
    "ilike",
    "true",
    "false",
    "distinct",
    "from",
    "date",
    "timestamp",
    "timestamptz",
    "interval",
];
const OPERATORS: &str = "<>=!+-*/%,()";
/// PostgreSQL reads these, inside quotes, as times that move.
const MOVING_TIMES: [&str; 4] = ["now", "today", "tomorrow", "yesterday"];

/// Whether `filter` only compares `columns` with each other and with constants. Anything else, such as a function,
/// a cast or a subquery, counts as unsteady, which costs time but no rows.
pub fn is_steady(filter: &str, columns: &[&str]) -> bool {
    let mut rest = filter.trim_start();
    while let Some(first) = rest.chars().next() {
        let length = match first {
            '\'' | '"' => match rest[1..].split_once(first) {
                Some((name, after)) if first == '"' && columns.contains(&name) && !opens_call(after) => name.len() + 2,
                Some((text, _)) if first == '\'' && is_fixed(text) => text.len() + 2,
                _ => return false,
            },
            _ if rest.starts_with("--") || rest.starts_with("/*") => return false,
            _ if OPERATORS.contains(first) => 1,
            _ => {
                let length = rest.find(|c: char| !(c.is_alphanumeric() || "_.".contains(c))).unwrap_or(rest.len());
                let word = rest[..length].to_ascii_lowercase();
                // Written bare, these are functions even where a column has the name.
                let is_column = columns.contains(&&*word)
                    && !word.starts_with("current_")
                    && !word.starts_with("local")
                    && !word.ends_with("user");
                let is_number = !word.is_empty() && word.chars().all(|c| c.is_ascii_digit() || c == '.');
                if !(KEYWORDS.contains(&&*word) || is_number || is_column && !opens_call(&rest[length..])) {
                    return false;
                }
                length
            }
        };
        rest = rest[length..].trim_start();
    }
    true
}

fn opens_call(after: &str) -> bool {
    after.trim_start().starts_with('(')
}

fn is_fixed(literal: &str) -> bool {
    let text = literal.to_lowercase();
    !text.contains('\\') && !text.split(|c: char| !c.is_alphabetic()).any(|word| MOVING_TIMES.contains(&word))
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_plain_comparisons_are_steady() {
        let is_steady = |filter| super::is_steady(filter, &["day", "Region", "n", "random", "current_date"]);
        for filter in [
            "n % 2 = 0",
            "DAY >= date '2020-01-01' AND \"Region\" IN ('it''s', 'unknown')",
            "n IS NOT NULL OR n < -1.5",
        ] {
            assert!(is_steady(filter), "{filter}");
        }
        for filter in [
            "day > current_date - 30",
            "day > 'Today'",
            "n IN (SELECT 1)",
            "n IN (TABLE t)",
            "random() < 1",
            "day < now ()",
            "n = 1 -- '",
            "n::text = 'a'",
        ] {
            assert!(!is_steady(filter), "{filter}");
        }
    }
}
