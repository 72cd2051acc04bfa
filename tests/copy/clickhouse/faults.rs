use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use openssl::pkey::PKey;
use openssl::ssl::{SslAcceptor, SslMethod};
use openssl::x509::X509;

use super::{Both, numbers};
use crate::support::{Fault, PASSWORD, Proxy, certificate};

/// Passes bytes both ways, until a request that holds `word` has been answered. That answer is lost, once.
fn relay(mut client: impl Read + Write, port: u16, word: &str, is_due: &AtomicBool, stalls: bool) -> Option<()> {
    let (mut server, mut buffer) = (TcpStream::connect(("127.0.0.1", port)).ok()?, vec![0; 1 << 20]);
    server.set_read_timeout(Some(Duration::from_millis(1))).ok()?;
    let mut is_doomed = false;
    loop {
        if let Ok(length) = client.read(&mut buffer) {
            let holds_word = buffer[..length].windows(word.len()).any(|bytes| bytes == word.as_bytes());
            is_doomed |= holds_word && is_due.swap(false, Ordering::SeqCst);
            (length > 0).then(|| server.write_all(&buffer[..length]).ok())??;
        }
        match server.read(&mut buffer) {
            Ok(_) if is_doomed && stalls => {}
            Ok(length) if is_doomed || length == 0 => return server.shutdown(Shutdown::Both).ok(),
            Ok(length) => client.write_all(&buffer[..length]).ok()?,
            Err(_) => {}
        }
    }
}

/// Returns its port, and whether the fault is still to come.
fn proxy(port: u16, word: &'static str, stalls: bool, tls: Option<SslAcceptor>) -> (u16, Arc<AtomicBool>) {
    let (listener, is_due) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(AtomicBool::new(true)));
    let outcome = (listener.local_addr().unwrap().port(), is_due.clone());
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let (is_due, tls, socket) = (is_due.clone(), tls.clone(), client.try_clone().unwrap());
            let poll = move || socket.set_read_timeout(Some(Duration::from_millis(1))).ok();
            std::thread::spawn(move || match tls {
                Some(tls) => relay(tls.accept(client).ok().filter(|_| poll().is_some())?, port, word, &is_due, stalls),
                None => poll().and_then(|()| relay(client, port, word, &is_due, stalls)),
            });
        }
    });
    outcome
}

#[test]
fn a_lost_or_stalled_reply_doubles_nothing_and_never_swaps_back() {
    let both = Both::new(&numbers(70_000));
    both.copy(&[]).succeeds();
    let words = ["Native", "MODIFY COMMENT", "ATTACH PARTITION", "max(version)", "EXCHANGE"];
    for (word, stalls) in words.map(|word| (word, false)).into_iter().chain([("EXCHANGE", true)]) {
        for mode in ["full", "incremental"] {
            both.source.sql("UPDATE t SET v = v + 1 WHERE id < 50; DELETE FROM t WHERE id = (SELECT max(id) FROM t)");
            let (port, is_due) = proxy(both.store.servers.ports[0], word, stalls, None);
            both.copy_to(&both.store.url_at(port), &["--mode", mode, "--stall-timeout", "2"])
                .run()
                .ends(0, &["retry 1"]);
            assert!(!is_due.load(Ordering::SeqCst));
            both.assert_same("SELECT count(*), sum(id * v) FROM t");
            assert_eq!(both.store.leftovers(), [""; 0]);
        }
    }
}

#[test]
fn a_second_loader_is_refused_by_name_and_the_first_goes_on() {
    let both = Both::new(&numbers(100_000));
    let proxy = Proxy::start(both.source.cluster.port, Fault::Hold, 500_000, 1);
    let first = both.source.decant(&["copy", &both.source.url_at(proxy.port), &both.store.url()]).spawn();
    proxy.wait_until_holding();
    both.copy(&[]).ends(1, &["another copy is loading t"]);
    proxy.release();
    first.finish().succeeds();
    both.assert_same("SELECT count(*), sum(v) FROM t");
}

#[test]
fn https_checks_the_certificate() {
    let (both, (cert, key)) = (Both::new(&numbers(1000)), certificate("localhost"));
    let mut tls = SslAcceptor::mozilla_intermediate(SslMethod::tls()).unwrap();
    tls.set_certificate(&X509::from_pem(&cert).unwrap()).unwrap();
    tls.set_private_key(&PKey::private_key_from_pem(&key).unwrap()).unwrap();
    let (port, _) = proxy(both.store.servers.ports[0], "no such word", false, Some(tls.build()));
    let url = both.store.url_at(port).replace("clickhouse:", "clickhouses:").replace("127.0.0.1", "localhost");
    both.copy_to(&url, &[]).run().ends(1, &["certificate"]);
    std::fs::write(both.source.path("ca.pem"), cert).unwrap();
    both.copy_to(&url, &[]).env("SSL_CERT_FILE", "ca.pem").run().succeeds();
    both.assert_same("SELECT * FROM t");
}

#[test]
fn a_wrong_address_is_explained_without_its_password() {
    let (both, secret) = (Both::new(&numbers(1)), "hunter2");
    let url = both.store.url();
    for (wrong, code, problem) in [
        (url.replace(PASSWORD, secret), 1, "Authentication failed"),
        (url.replace(PASSWORD, "12/hunter2"), 2, "the target must be"),
        (url.replace(PASSWORD, "#hunter2"), 2, "the target must be"),
        (format!("{url}?password={secret}"), 2, "the target must be"),
        (format!("{url}?cluster=twi"), 2, "did you mean two?"),
        (both.store.url_at(both.source.cluster.port), 1, "ClickHouse"),
    ] {
        let outcome = both.copy_to(&wrong, &[]).run().ends(code, &[problem]);
        assert!([secret, PASSWORD].iter().all(|password| !format!("{outcome:?}").contains(password)));
    }
    both.copy_to(&url.replace(&format!(":{PASSWORD}"), ""), &[]).env("CLICKHOUSE_PASSWORD", PASSWORD).run().succeeds();
}
