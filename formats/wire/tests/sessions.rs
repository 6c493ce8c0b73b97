//! Both ends of a session, joined in memory.

use hk_wire::tls::{Client, Error, Server, Session, SigningKey};

fn key(byte: u8) -> SigningKey {
    SigningKey::from_slice(&[byte; 32]).unwrap()
}

/// Shakes hands with the server whose key is `key(1)`, one byte at a time.
fn handshake(pinned: u8) -> Result<(Session, Session), Error> {
    let mut server = Server::new(&key(1), &[1; 32]).accept()?;
    let (mut up, mut down) = (Vec::new(), Vec::new());
    let mut client =
        Client::new(&key(2), vec![*key(pinned).verifying_key()], &[2; 32]).connect(&mut up)?;
    while !up.is_empty() {
        assert!(server.peer().is_none(), "a key counts only once it is proved");
        for byte in up.drain(..) {
            server.receive(&[byte], &mut down)?;
        }
        for byte in down.drain(..) {
            client.receive(&[byte], &mut up)?;
        }
    }
    Ok((client, server))
}

#[test]
fn each_end_learns_the_others_key_and_text() {
    let (mut client, mut server) = handshake(1).unwrap();
    assert_eq!(client.peer(), Some(key(1).verifying_key()));
    assert_eq!(server.peer(), Some(key(2).verifying_key()));

    let text = b"several records' worth".repeat(3000);
    let mut wire = Vec::new();
    server.send(&text, &mut wire).unwrap();
    server.close(&mut wire).unwrap();
    assert!(!wire.windows(7).any(|window| window == b"several"));
    assert_eq!(client.receive(&wire, &mut Vec::new()).unwrap(), text);
    assert!(client.has_ended());
}

#[test]
fn a_server_with_another_key_is_refused() {
    assert_eq!(handshake(3).err(), Some(Error::UnknownPeer));
}

#[test]
fn nothing_is_sent_before_the_handshake() {
    let mut server = Server::new(&key(1), &[1; 32]).accept().unwrap();
    assert_eq!(server.send(b"early", &mut Vec::new()), Err(Error::NotOpen));
}

#[test]
fn an_endless_handshake_message_is_cut_off() {
    let mut server = Server::new(&key(1), &[1; 32]).accept().unwrap();
    let mut record = [&[22, 3, 1, 0x40, 0, 1, 0, 0xFF, 0xFF][..], &[0; 0x4000 - 4]].concat();
    server.receive(&record, &mut Vec::new()).unwrap();
    record[5..9].fill(0);
    server.receive(&record, &mut Vec::new()).unwrap();
    assert_eq!(server.receive(&record, &mut Vec::new()), Err(Error::TooLong));
}
