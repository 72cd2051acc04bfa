//! libpq's connection settings: a URL or key-value string, then a service file, then `PG*` variables.
//!
//! The driver's own parser lacks most of these. No error here repeats its input, which may hold a password.

use std::collections::BTreeMap;
use std::path::PathBuf;

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::model::{Error, Result, did_you_mean, may_hold_password};

/// Each setting that is understood, with the variable that supplies its default.
const KEYS: [(&str, &str); 36] = [
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("port", "PGPORT"),
    ("dbname", "PGDATABASE"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("passfile", "PGPASSFILE"),
    ("service", "PGSERVICE"),
    ("options", "PGOPTIONS"),
    ("application_name", "PGAPPNAME"),
    ("fallback_application_name", ""),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("client_encoding", ""),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("load_balance_hosts", "PGLOADBALANCEHOSTS"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("require_auth", "PGREQUIREAUTH"),
    ("requirepeer", "PGREQUIREPEER"),
    ("gssencmode", "PGGSSENCMODE"),
    ("sslmode", "PGSSLMODE"),
    ("sslnegotiation", "PGSSLNEGOTIATION"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
    ("sslpassword", ""),
    ("sslcrl", "PGSSLCRL"),
    ("sslcrldir", "PGSSLCRLDIR"),
    ("sslsni", "PGSSLSNI"),
    ("sslcompression", ""),
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION"),
    ("ssl_max_protocol_version", "PGSSLMAXPROTOCOLVERSION"),
    ("keepalives", ""),
    ("keepalives_idle", ""),
    ("keepalives_interval", ""),
    ("keepalives_count", ""),
    ("tcp_user_timeout", ""),
];

/// Has no `Debug`, so that it can't be printed by accident.
#[derive(Clone, Default)]
pub struct ConnInfo(BTreeMap<&'static str, String>);

impl ConnInfo {
    pub fn resolve(text: &str) -> Result<ConnInfo> {
        let mut info =
            ConnInfo::parse(text.trim()).map_err(|error| error.context("can't read the connection string"))?;
        if let Some(service) = info.get("service").map(str::to_owned).or_else(|| variable("PGSERVICE")) {
            info.fill_from(ConnInfo::service(&service)?);
        }
        info.fill_from(ConnInfo(KEYS.iter().filter_map(|&(key, name)| Some((key, variable(name)?))).collect()));
        Ok(info)
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// The value of `key` looked up in `choices`, or `None` if it isn't set.
    pub fn choice<T: Copy>(&self, key: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let Some(value) = self.get(key) else { return Ok(None) };
        let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
        let found = choices.iter().find(|(name, _)| *name == value).map(|(_, choice)| Some(*choice));
        found.ok_or_else(|| Error::usage(format!("{key} must be one of: {}", names.join(", "))))
    }

    pub fn number(&self, key: &str) -> Result<Option<u32>> {
        let parse = |value: &str| value.trim().parse().map_err(|_| Error::usage(format!("{key} must be a number")));
        self.get(key).map(parse).transpose()
    }

    /// The file that `key` names, or else its usual place under the home folder.
    pub fn file(&self, key: &str, in_home: &str) -> Option<PathBuf> {
        self.get(key).map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(in_home)))
    }

    fn fill_from(&mut self, defaults: ConnInfo) {
        for (key, value) in defaults.0 {
            self.0.entry(key).or_insert(value);
        }
    }

    fn set(&mut self, key: &str, value: String) -> Result<()> {
        let Some(&(key, _)) = KEYS.iter().find(|(known, _)| *known == key) else {
            return Err(Error::usage("it has an unknown setting")
                .with_optional_hint(did_you_mean(key, KEYS.map(|(key, _)| key))));
        };
        // Any other value can be repeated in a message, ours or the server's. A user's name may hold : and @.
        let shown = if key == "user" { value.replace('@', "") } else { value.clone() };
        if !key.ends_with("password") && (may_hold_password(&shown) || value.contains("://")) {
            return Err(Error::usage(format!("its {key} holds other settings")));
        }
        self.0.insert(key, value);
        Ok(())
    }

    fn parse(text: &str) -> Result<ConnInfo> {
        let mut info = ConnInfo::default();
        let first_word = text.split('=').next().unwrap_or(text);
        match text.split_once("://") {
            Some((scheme, rest)) if ["postgres", "postgresql"].contains(&&*scheme.to_lowercase()) => {
                info.read_url(rest)?
            }
            _ if first_word.contains([':', '@', '/']) => {
                return Err(Error::usage("it is neither a postgres:// URL nor key=value pairs"));
            }
            _ if text.contains('=') => info.read_pairs(text)?,
            _ if text.is_empty() => {}
            _ => info.set("dbname", text.to_owned())?,
        }
        Ok(info)
    }

    fn read_url(&mut self, url: &str) -> Result<()> {
        let ambiguous = || {
            Error::usage("it is not clear where its password ends")
                .with_hint("in a password, write / as %2F, ? as %3F, @ as %40 and % as %25")
        };
        let (location, query) = url.split_once('?').unwrap_or((url, ""));
        let (authority, dbname) = location.split_once('/').unwrap_or((location, ""));
        let (login, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        if dbname.contains('@')
            || query.split('&').any(|pair| pair.split('=').next().is_some_and(|key| key.contains('@')))
        {
            return Err(ambiguous());
        }
        let (names, ports): (Vec<_>, Vec<_>) = (hosts.split(','))
            .map(|host| match host.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
                Some((address, port)) => (address, port.trim_start_matches(':')),
                None => host.split_once(':').unwrap_or((host, "")),
            })
            .unzip();
        let decode = |text: &str| percent_decode_str(text).decode_utf8().map(String::from).map_err(|_| ambiguous());
        if password.is_empty() && decode(user)?.contains(':') {
            return Err(ambiguous());
        }
        let (names, ports) = (names.join(","), ports.join(","));
        for (key, value) in
            [("user", user), ("password", password), ("host", &names), ("port", &ports), ("dbname", dbname)]
        {
            if !value.is_empty() {
                self.set(key, decode(value)?)?;
            }
        }
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            match pair.split_once('=').ok_or_else(|| Error::usage("a setting after the ? has no ="))? {
                ("ssl", "true") => self.set("sslmode", "require".to_owned())?,
                (key, value) => self.set(&decode(key)?, decode(value)?)?,
            }
        }
        Ok(())
    }

    fn read_pairs(&mut self, mut text: &str) -> Result<()> {
        while !text.is_empty() {
            let (key, rest) = text.split_once('=').ok_or_else(|| {
                Error::usage("a word in it has no =").with_hint("put a value that holds spaces in single quotes")
            })?;
            let rest = rest.trim_start();
            let quoted = rest.starts_with('\'');
            let mut characters = rest[usize::from(quoted)..].chars();
            let mut value = String::new();
            loop {
                match characters.next() {
                    Some('\\') => value.extend(characters.next()),
                    Some('\'') if quoted => break,
                    None if quoted => return Err(Error::usage("a quote in it is not closed")),
                    Some(c) if quoted || !c.is_whitespace() => value.push(c),
                    _ => break,
                }
            }
            self.set(key.trim(), value)?;
            text = characters.as_str().trim_start();
        }
        Ok(())
    }

    fn service(name: &str) -> Result<ConnInfo> {
        let personal = variable("PGSERVICEFILE")
            .map(PathBuf::from)
            .or_else(|| Some(std::env::home_dir()?.join(".pg_service.conf")));
        let shared =
            PathBuf::from(variable("PGSYSCONFDIR").unwrap_or("/etc/postgresql-common".into())).join("pg_service.conf");
        for text in personal.into_iter().chain([shared]).filter_map(|file| std::fs::read_to_string(file).ok()) {
            let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
            let mut lines = lines.filter(|line| !line.is_empty() && !line.starts_with('#'));
            if lines.any(|line| line == format!("[{name}]")) {
                let mut info = ConnInfo::default();
                for line in lines.take_while(|line| !line.starts_with('[')) {
                    let (key, value) = line.split_once('=').unwrap_or_default();
                    info.set(key.trim(), value.trim().to_owned()).map_err(|e| e.context(format!("service {name}")))?;
                }
                return Ok(info);
            }
        }
        Err(Error::usage(format!("the service {name} is not defined in .pg_service.conf")))
    }
}

pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// The same connection string, as a URL with no password. The second part says whether it had one.
pub fn without_password(text: &str) -> Result<(String, bool)> {
    let ConnInfo(mut settings) = ConnInfo::parse(text.trim())?;
    let passwords = ["password", "sslpassword"].map(|key| settings.remove(key));
    let is_plain = |value: &String| value.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    let in_place = ["user", "host", "port", "dbname"].iter().all(|key| settings.get(key).is_none_or(is_plain));
    let mut part = |key, before: &str, after: &str| {
        in_place
            .then(|| settings.remove(key))
            .flatten()
            .map_or(String::new(), |value| format!("{before}{value}{after}"))
    };
    let mut url = [
        "postgres://".to_owned(),
        part("user", "", "@"),
        part("host", "", ""),
        part("port", ":", ""),
        part("dbname", "/", ""),
    ]
    .concat();
    for (place, (key, value)) in settings.iter().enumerate() {
        let value =
            if is_plain(value) { value.clone() } else { utf8_percent_encode(value, NON_ALPHANUMERIC).to_string() };
        url += &format!("{}{key}={value}", if place == 0 { '?' } else { '&' });
    }
    Ok((url, passwords.iter().any(Option::is_some)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(text: &str) -> String {
        let info = ConnInfo::parse(text).unwrap_or_else(|error| panic!("{error}"));
        info.0.iter().map(|(key, value)| format!("{key}={value};")).collect()
    }

    #[test]
    fn urls_and_pairs_read_as_in_libpq() {
        assert_eq!(
            settings("postgresql://u:p%2F@ss@[::1]:1,b/d%20b?sslmode=verify-full"),
            "dbname=d b;host=::1,b;password=p/@ss;port=1,;sslmode=verify-full;user=u;"
        );
        assert_eq!(settings("postgres:///d?host=/tmp&user=a@b"), "dbname=d;host=/tmp;user=a@b;");
        assert_eq!(settings(r"host = h password='a \'b\\' port=1"), r"host=h;password=a 'b\;port=1;");
        assert_eq!(settings("dw"), "dbname=dw;");
    }

    #[test]
    fn a_malformed_string_is_refused_without_its_password() {
        for text in [
            "postgres://u:12/secret@h/d",
            "postgres://u:12?secret@h/d",
            "postgress://u:secret@h/d",
            "u:secret@h/d?sslmode=require",
            "host=h password=my secret",
            "host=h password=my secret=x",
            "host=h password='secret",
            "host=h;password=secret",
            "options= password=secret",
            "postgres://h/d;Password=secret",
            "postgres://h/d&pwd=secret",
            "postgres://u%3Asecret@h/d",
            "dbname=postgres://u:secret@h/d",
        ] {
            let error = ConnInfo::parse(text).err().unwrap_or_else(|| panic!("accepted {text}"));
            assert!(!format!("{error:?}").contains("secret"), "{error:?}");
        }
    }
}
