//! What a stranger can send to the daemon: the start of a handshake, and a certificate.

#[path = "../../../formats/wire/src/tls/certificate.rs"]
mod certificate;

use std::sync::LazyLock;

use hk_wire::tls::{Client, Server, SigningKey, asked_name, server_name};

use crate::Seeds;

static KEY: LazyLock<SigningKey> = LazyLock::new(|| SigningKey::from_slice(&[1; 32]).unwrap());
static SERVER: LazyLock<Server> = LazyLock::new(|| Server::new(&KEY, &[2; 32]));

pub fn check(bytes: &[u8]) {
    if let Some(key) = certificate::key_of(bytes) {
        let point = key.to_sec1_point(true);
        let x = &point.as_bytes()[1..];
        assert!(bytes.windows(x.len()).any(|window| window == x));
    }
    assert!(
        asked_name(bytes).is_none_or(|name| name.len() == server_name(KEY.verifying_key()).len())
    );

    // Each handshake has fresh keys, so no bytes that were chosen beforehand can finish one.
    let mut session = SERVER.accept().unwrap();
    for piece in bytes.chunks(100) {
        let text = session.receive(piece, &mut Vec::new()).unwrap_or_default();
        assert!(text.is_empty() && session.peer().is_none());
    }
}

pub fn seeds() -> Seeds {
    let client = Client::new(&KEY, vec![*KEY.verifying_key()], &[3; 32]);
    let (mut sent, mut answer) = (Vec::new(), Vec::new());
    let mut session = client.connect(&mut sent).unwrap();
    SERVER.accept().unwrap().receive(&sent, &mut answer).unwrap();
    session.receive(&answer, &mut sent).unwrap();
    vec![sent, certificate::for_key(&KEY)]
}
