//! The password file, `~/.pgpass`.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// The password for `[host, port, database, user]`. `Err` says why the file was passed over.
pub fn look_up(file: &Path, wanted: [&str; 4]) -> Result<Option<String>, String> {
    let Ok(metadata) = file.metadata() else { return Ok(None) };
    if metadata.permissions().mode() & 0o077 != 0 {
        return Err(format!("{} is ignored because others can access it; run chmod 600 on it", file.display()));
    }
    let text = std::fs::read_to_string(file).map_err(|error| format!("{} is ignored: {error}", file.display()))?;
    Ok(find(&text, wanted))
}

fn find(text: &str, wanted: [&str; 4]) -> Option<String> {
    let entries = text.trim_start_matches('\u{feff}').lines().filter(|line| !line.starts_with('#')).map(fields);
    entries
        .filter(|fields| fields.iter().zip(wanted).all(|(field, wanted)| field == "*" || field == wanted))
        .find_map(|fields| fields.into_iter().nth(4))
}

fn fields(line: &str) -> Vec<String> {
    let (mut fields, mut field) = (Vec::new(), String::new());
    let mut characters = line.chars();
    while let Some(c) = characters.next() {
        match c {
            '\\' => field.push(characters.next().unwrap_or(c)),
            ':' => fields.push(std::mem::take(&mut field)),
            _ => field.push(c),
        }
    }
    fields.push(field);
    fields
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_first_matching_line_wins() {
        let text = "\u{feff}# h:1:d:u:comment\r\n\r\nh:1:other:u:no\r\nh:*:d:*:a\\:b\\\\\r\n*:*:*:*:last\r\n";
        assert_eq!(super::find(text, ["h", "1", "d", "u"]).unwrap(), r"a:b\");
        assert_eq!(super::find(text, ["x", "1", "d", "u"]).unwrap(), "last");
    }
}
