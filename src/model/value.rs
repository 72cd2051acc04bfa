//! A single value, on its way from a query or a variable into other text.

/// It stays data wherever it is put.
#[derive(Debug, Clone, PartialEq)]
pub enum Value {
    Null,
    /// Digits, perhaps with a sign and a point.
    Number(String),
    Text(String),
    /// With its offset from UTC.
    Instant(String),
    /// Of a table, a schema or an index.
    Name(String),
}

impl Value {
    /// The value that a database printed as `text`, from a column that is numeric or not.
    pub fn printed(text: Option<String>, is_numeric: bool) -> Value {
        let is_plain =
            |text: &str| text.parse::<f64>().is_ok() && text.chars().all(|c| c.is_ascii_digit() || "-.".contains(c));
        match text {
            None => Value::Null,
            Some(text) if is_numeric && is_plain(&text) => Value::Number(text),
            Some(text) => Value::Text(text),
        }
    }

    pub fn text(&self) -> &str {
        match self {
            Value::Null => "",
            Value::Number(text) | Value::Text(text) | Value::Instant(text) | Value::Name(text) => text,
        }
    }
}
