//! Reaching PostgreSQL: TLS, and libpq's conventions.

use crate::scratch::{Scratch, setting};

#[test]
fn tls_checks_what_the_sslmode_asks_for() {
    let Some((server, root)) = setting("LOOKASIDE_TEST_POSTGRES").zip(setting("POSTGRES_CERTIFICATE")) else { return };
    let scratch = Scratch::with(&[("s.csv", "k\n1\n")]);
    scratch.shell("openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=other -keyout other.key -out other.crt").ok();
    let join = |host: &str, parameters: &str| {
        let url = format!("{}/postgres?{parameters}", server.replace("127.0.0.1", host));
        scratch.run(&format!(
            "join s.csv '{url}' --on k --lookup-sql 'SELECT 1 k, ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()'"
        ))
    };
    assert_eq!(join("localhost", "sslmode=disable").ok(), "k,ssl\n1,f\n");
    for (host, parameters) in [
        ("127.0.0.1", "channel_binding=require".to_owned()),
        ("127.0.0.1", format!("sslmode=verify-ca&sslrootcert={root}")),
        ("localhost", format!("sslmode=verify-full&sslrootcert={root}")),
    ] {
        assert_eq!(join(host, &parameters).ok(), "k,ssl\n1,t\n");
    }
    join("127.0.0.1", &format!("sslmode=verify-full&sslrootcert={root}")).says(1, &["certificate"]);
    join("localhost", "sslmode=require&sslrootcert=other.crt").says(1, &["certificate"]);
    join("localhost", "sslmode=require&sslrootcert=s.csv").says(1, &["PEM"]);
}

#[test]
fn no_setting_that_libpq_honours_is_passed_over() {
    let Some(server) = setting("LOOKASIDE_TEST_POSTGRES") else { return };
    let scratch = Scratch::with(&[("s.csv", "k\n1\n"), ("open", "*:*:*:*:x")]);
    let join = |variables: &str, url: &str| {
        let query = "SELECT 1 k, current_setting($$TimeZone$$) zone";
        scratch
            .shell(&format!("chmod 644 open; {variables} lookaside join s.csv '{url}' --on k --lookup-sql '{query}'"))
    };
    let url = format!("{server}/postgres");
    assert_eq!(join("PGTZ=Asia/Tokyo PGTARGETSESSIONATTRS=any", &url).ok(), "k,zone\n1,Asia/Tokyo\n");
    join("PGSSLCRL=revoked.crl", &url).says(2, &["PGSSLCRL"]);
    join("", &format!("{url}?sslmode:verify-full")).says(2, &["NAME=VALUE"]);
    join("", &format!("{url}?channel_binding=required")).says(2, &["channel_binding"]);
    let address = url.rsplit_once('@').unwrap().1;
    join("PGPASSFILE=open", &format!("postgres://lookaside@{address}")).says(1, &["others can read"]);

    // This server says that it has no TLS, and then nothing more.
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mute = format!("postgres://u@{}/d?connect_timeout=1", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            std::io::Write::write_all(&mut client, b"N").unwrap();
            let _ = std::io::copy(&mut client, &mut std::io::sink());
        }
    });
    join("", &mute).says(1, &["no answer"]);
    join("PGREQUIRESSL=1", &mute).says(1, &["TLS"]);
}
