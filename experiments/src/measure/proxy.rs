//! A relay on loopback that delays every message, and so gives a local database a round trip.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc::sync_channel;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

/// Bytes keep flowing while earlier ones wait, as on a long wire.
fn relay(mut from: TcpStream, mut to: TcpStream, delay: Duration) {
    let (sender, receiver) = sync_channel::<(Instant, Vec<u8>)>(256);
    std::thread::spawn(move || {
        let mut buffer = vec![0; 256 << 10];
        while let Ok(len @ 1..) = from.read(&mut buffer)
            && sender.send((Instant::now() + delay, buffer[..len].to_vec())).is_ok()
        {}
    });
    std::thread::spawn(move || {
        let _ = receiver.iter().try_for_each(|(due, bytes)| {
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            to.write_all(&bytes)
        });
        to.shutdown(Shutdown::Both)
    });
}

/// Returns the URL to use instead. The relay lasts as long as the process.
pub fn delayed(url: &str, round_trip: Duration) -> Result<String> {
    let start = url
        .rfind('@')
        .map_or_else(|| url.find("://").map(|at| at + 3), |at| Some(at + 1))
        .context("--postgres is not a URL")?;
    let end = url[start..].find(['/', '?']).map_or(url.len(), |len| start + len);
    let server =
        if url[start..end].contains(':') { url[start..end].to_owned() } else { format!("{}:5432", &url[start..end]) };
    anyhow::ensure!(end > start, "a round trip needs --postgres with a TCP host");
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let own = format!("{}{}{}", &url[..start], listener.local_addr()?, &url[end..]);
    std::thread::spawn(move || {
        listener.incoming().try_for_each(|client| {
            let (client, server) = (client?, TcpStream::connect(&server)?);
            client.set_nodelay(true).and(server.set_nodelay(true))?;
            relay(client.try_clone()?, server.try_clone()?, round_trip / 2);
            relay(server, client, round_trip / 2);
            std::io::Result::Ok(())
        })
    });
    Ok(own)
}
