//! Reaching a PostgreSQL server.

use std::time::Duration;

use postgres::config::{ChannelBinding, SslMode};
use postgres::error::{DbError, SqlState};

use super::settings::{Settings, identity, is_login_unclear};
use crate::Result;
use crate::error::{ErrorKind, FailingAs, usage};

/// The error with its causes and its place, which the driver leaves out of its own text.
pub fn explained(error: &(dyn std::error::Error + 'static)) -> String {
    let causes = || std::iter::successors(Some(error), |error| error.source());
    let place = causes().find_map(|cause| cause.downcast_ref::<DbError>()?.where_()).map(Into::into);
    causes().map(ToString::to_string).chain(place).collect::<Vec<_>>().join(": ")
}

fn config(settings: &Settings) -> Result<postgres::Config> {
    let (mut config, [host, port, dbname, user]) = (postgres::Config::new(), settings.place());
    let zone = std::env::var("PGTZ").map_or(String::new(), |zone| format!(" -c timezone={}", zone.replace(' ', "\\ ")));
    config
        .host(&host)
        .dbname(&dbname)
        .user(&user)
        .port(port.parse().map_err(|_| usage!("the port in the PostgreSQL URL is not a number"))?)
        .application_name(settings.get("application_name").unwrap_or("lookaside"))
        .keepalives_idle(Duration::from_secs(60));
    // A pooler refuses this parameter even if it is empty.
    let options = [settings.get("options").unwrap_or_default(), &zone].concat();
    if !options.is_empty() {
        config.options(&options);
    }
    config.channel_binding(match settings.get("channel_binding").unwrap_or("prefer") {
        "require" => ChannelBinding::Require,
        "prefer" => ChannelBinding::Prefer,
        "disable" => ChannelBinding::Disable,
        _ => return Err(usage!("channel_binding is one of disable, prefer and require")),
    });
    config.ssl_mode(match settings.ssl_mode() {
        _ if host.starts_with('/') => SslMode::Disable,
        "disable" => SslMode::Disable,
        "allow" | "prefer" => SslMode::Prefer,
        "require" | "verify-ca" | "verify-full" => SslMode::Require,
        _ => return Err(usage!("sslmode is one of disable, allow, prefer, require, verify-ca and verify-full")),
    });
    Ok(config)
}

pub fn connect(url: &str) -> Result<postgres::Client> {
    if is_login_unclear(url) {
        return Err(usage!(
            "the PostgreSQL URL has an @ after its parameters begin; in a password write ? as %3F, and in a parameter write @ as %40"
        ));
    }
    let settings = Settings::new(url);
    settings.check()?;
    let (mut config, password) = (config(&settings)?, settings.password());
    if let Ok(Some(password)) = &password {
        config.password(password);
    }
    let tls = tokio_postgres_rustls::MakeRustlsConnect::new(super::tls::config(&settings, settings.ssl_mode())?);
    let attempt = move || match config.connect(tls.clone()) {
        // The server may have a rule only for connections without TLS.
        Err(error)
            if config.get_ssl_mode() == SslMode::Prefer
                && error.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION) =>
        {
            config.ssl_mode(SslMode::Disable).connect(tls).map_err(|_| error)
        }
        outcome => outcome,
    };
    // The driver's own timeout ends when the socket opens, and a server may say nothing after that.
    let seconds = settings.get("connect_timeout").and_then(|text| text.parse().ok()).filter(|&s| s > 0).unwrap_or(30);
    let (sender, receiver) = crossbeam::channel::bounded(1);
    std::thread::spawn(move || drop(sender.send(attempt())));
    let hint = password.err().map(|path| format!("; {} was not used, since others can read it", path.display()));
    match receiver.recv_timeout(Duration::from_secs(seconds)) {
        Ok(outcome) => outcome.map_err(|error| explained(&error) + &hint.unwrap_or_default()),
        Err(_) => Err(format!("no answer in {seconds} seconds")),
    }
    .failing_as(ErrorKind::Database, "connect to", identity(url))
}
