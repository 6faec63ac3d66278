//! A PostgreSQL connection's settings, by libpq's conventions: the URL, then `PG*` variables, then `.pgpass`.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use crate::Result;
use crate::error::usage;

const VARIABLES: [(&str, &str); 14] = [
    ("host", "PGHOST"),
    ("port", "PGPORT"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("dbname", "PGDATABASE"),
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("passfile", "PGPASSFILE"),
    ("options", "PGOPTIONS"),
    ("application_name", "PGAPPNAME"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
];

pub struct Settings(HashMap<String, String>);

impl Settings {
    /// Everything up to the last `@` is taken for the login, so that no part of a password is shown as a host.
    pub fn new(url: &str) -> Self {
        let rest = url.split_once("://").map_or(url, |parts| parts.1);
        let (login, rest) =
            rest[..parameters_at(rest)].rfind('@').map_or(("", rest), |at| (&rest[..at], &rest[at + 1..]));
        let (place, parameters) = rest.split_once('?').unwrap_or((rest, ""));
        let ((user, password), (address, dbname)) =
            (login.split_once(':').unwrap_or((login, "")), place.split_once('/').unwrap_or((place, "")));
        let (host, port) = address.rsplit_once(':').filter(|_| !address.ends_with(']')).unwrap_or((address, ""));
        let named = [
            ("user", user),
            ("password", password),
            ("host", host.trim_matches(['[', ']'])),
            ("port", port),
            ("dbname", dbname),
        ];
        let given = named.into_iter().chain(
            parameters
                .split('&')
                .filter(|pair| !pair.is_empty())
                .map(|pair| pair.split_once('=').unwrap_or(("", pair))),
        );
        let given = given.map(|(key, value)| {
            (key.into(), percent_encoding::percent_decode_str(value).decode_utf8_lossy().into_owned())
        });
        let from_environment =
            VARIABLES.iter().filter_map(|&(key, variable)| Some((key.to_owned(), std::env::var(variable).ok()?)));
        Self(from_environment.chain(given).filter(|(_, value)| !value.is_empty()).collect())
    }

    /// Refuses what libpq would honour and this would pass over, since most of it is there for safety.
    pub fn check(&self) -> Result<()> {
        if self.0.keys().any(|key| VARIABLES.iter().all(|known| known.0 != key)) {
            let known = VARIABLES.map(|known| known.0).join(", ");
            return Err(usage!("a PostgreSQL URL takes only these parameters, each as NAME=VALUE: {known}"));
        }
        if self.get("host").is_some_and(|host| host.contains(',')) {
            return Err(usage!("a PostgreSQL URL can name only one host"));
        }
        let demands = |name: &&str| {
            std::env::var_os(name)
                .is_some_and(|value| ["", "any", "prefer", "disable"].iter().all(|idle| value != *idle))
        };
        let is_placed = ["host", "dbname", "user"].iter().all(|key| self.get(key).is_some());
        if let Some(name) = ["PGSERVICE", "PGHOSTADDR"].into_iter().find(demands).filter(|_| !is_placed) {
            return Err(usage!("{name} is set, and is not supported; name the user, host and database in the URL"));
        }
        let guards =
            ["PGSSLCRL", "PGSSLCRLDIR", "PGREQUIREAUTH", "PGREQUIREPEER", "PGGSSENCMODE", "PGTARGETSESSIONATTRS"];
        guards.into_iter().find(demands).map_or(Ok(()), |name| Err(usage!("{name} is not supported; unset it")))
    }

    pub fn ssl_mode(&self) -> &str {
        let is_required = std::env::var("PGREQUIRESSL").is_ok_and(|value| value.starts_with('1'));
        match (self.get("sslmode"), self.get("sslrootcert")) {
            (Some(mode), _) => mode,
            (_, Some("system")) => "verify-full",
            _ if is_required => "require",
            _ => "prefer",
        }
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    /// Host, port, database and user.
    pub fn place(&self) -> [String; 4] {
        let user = self.get("user").map(Into::into).or_else(|| whoami::username().ok()).unwrap_or_default();
        let socket = if std::path::Path::new("/var/run/postgresql").exists() { "/var/run/postgresql" } else { "/tmp" };
        let port = self.get("port").map_or("5432", |port| if port.parse::<u16>().is_ok() { port } else { "?" });
        [self.get("host").unwrap_or(socket).into(), port.into(), self.get("dbname").unwrap_or(&user).into(), user]
    }

    pub fn file(&self, key: &str, in_home: &str) -> Option<PathBuf> {
        self.get(key).map(PathBuf::from).or_else(|| Some(dirs::home_dir()?.join(in_home)).filter(|path| path.exists()))
    }

    /// As libpq does, this ignores a file that others can read, which is then the error.
    pub fn password(&self) -> Result<Option<String>, PathBuf> {
        match (self.get("password"), self.file("passfile", ".pgpass")) {
            (None, Some(path)) if path.metadata().is_ok_and(|file| file.mode() & 0o077 != 0) => Err(path),
            (None, Some(path)) => Ok(saved_password(&std::fs::read(path).unwrap_or_default(), &self.place())),
            (given, _) => Ok(given.map(Into::into)),
        }
    }
}

fn saved_password(file: &[u8], place: &[String; 4]) -> Option<String> {
    String::from_utf8_lossy(file).lines().find_map(|line| {
        let (mut fields, mut characters) = (vec![String::new()], line.chars());
        while let Some(character) = characters.next() {
            match character {
                ':' => fields.push(String::new()),
                '\\' => fields.last_mut()?.push(characters.next().unwrap_or('\\')),
                other => fields.last_mut()?.push(other),
            }
        }
        let suits = |(field, own): (&String, &String)| {
            field == "*" || field == own || (field == "localhost" && own.starts_with('/'))
        };
        fields.iter().zip(place).all(suits).then(|| fields.get(4).cloned())?
    })
}

/// The server and database that a URL comes to, without its password.
pub fn identity(url: &str) -> String {
    if is_login_unclear(url) {
        return "the PostgreSQL URL".into();
    }
    let [host, port, dbname, user] = Settings::new(url).place();
    crate::secrets::hidden(&format!("postgres://{user}@{host}:{port}/{dbname}"))
}

/// Where the parameters begin, in a URL without its scheme.
fn parameters_at(rest: &str) -> usize {
    let is_parameter = |at: usize| VARIABLES.iter().any(|(key, _)| rest[at + 1..].starts_with(&format!("{key}=")));
    rest.match_indices('?').map(|found| found.0).find(|&at| is_parameter(at)).unwrap_or(rest.len())
}

/// Whether what looks like a port or a host may be the start of a password such as `ab?sslmode=c`.
pub fn is_login_unclear(url: &str) -> bool {
    let rest = url.split_once("://").map_or(url, |parts| parts.1);
    let (before, parameters) = rest.split_at(parameters_at(rest));
    // A user's name may have an @, and a password given as a parameter may too.
    let has_at = |pair: &str| pair.contains('@') && !pair.starts_with("user=") && !pair.starts_with("password=");
    before.contains(':') && parameters.split(['?', '&']).any(has_at)
}

/// The settings that may change what a table's name stands for, as a number.
pub fn options_hash(url: &str) -> Option<u64> {
    Settings::new(url).get("options").map(|options| xxhash_rust::xxh3::xxh3_64(options.as_bytes()))
}

#[test]
fn no_spelling_of_a_password_is_shown() {
    for url in [
        "postgres://u:s3cret@h/d",
        "postgres://u:a/s3cret?#@x@h:1/d",
        "postgres://h/d?password=x@s3cret",
        "postgres://u:s3cret/d",
        "postgres://u:a@s3cret?sslmode=s3cret@h/d",
        "postgres://u:1/s3cret?sslmode=x@h/d",
        "postgres://h/d&password=s3cret",
        "postgres://h/d?user=u;password=s3cret",
        "postgresql+psycopg2://u:s3cret@h/d",
        "jdbc:postgresql://h/d?Password=s3cret",
        "POSTGRES://u:s3cret@h/d",
        "host=h password=s3cret",
    ] {
        assert!(!crate::table::Table::new(url).to_string().contains("s3cret"), "{url}");
    }
}

#[test]
fn fuzz_urls_and_password_files() {
    let seeds = ["postgres://u:p@[::1]:5/d?sslmode=require&user=%41", "h:5:d:u:p\\:q\n*:*:*:*:x", "a/b?c#d@e"];
    crate::fuzz::mutations(&seeds, |bytes| {
        let (text, place) = (String::from_utf8_lossy(bytes), ["h", "5", "d", "u"].map(String::from));
        let _ = (Settings::new(&text).check(), crate::secrets::hidden(&text), saved_password(bytes, &place));

        let encoded = percent_encoding::utf8_percent_encode(&text, percent_encoding::NON_ALPHANUMERIC);
        let settings = Settings::new(&format!("postgres://u:!{encoded}@h:5/d"));
        assert_eq!((settings.get("password"), settings.place()), (Some(&*format!("!{text}")), place.clone()));
        // People also type a password as it is. One that holds a parameter cannot be told from a URL that has it.
        let typed = format!("postgres://u:s3cret{text}s3cret@h:5/d");
        let has_parameter = VARIABLES.iter().any(|(key, _)| text.contains(&format!("?{key}=")));
        assert!(
            has_parameter || !crate::table::Table::new(&typed).to_string().contains("s3cret"),
            "{}",
            identity(&typed)
        );

        let line = text.replace(['\n', '\r'], "");
        let file = format!("h:5:d:other:x\nh:*:d:u:{}\n", line.replace('\\', "\\\\").replace(':', "\\:"));
        assert_eq!(saved_password(file.as_bytes(), &place), Some(line));
    });
}
