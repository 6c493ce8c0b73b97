//! Frames, and the bodies that they carry.

use hk_store::keys::{Random, Secret};
use hk_store::order::{Action, Order};
use hk_store::roster::{Member, Role};
use hk_store::{Codec, Denied, Status, Stream};
use hk_wire::{Quote, Reply, Report, Request, Welcome};

use crate::{Seeds, decoded};

pub fn check(bytes: &[u8]) {
    let half = &bytes[..bytes.len() / 2];
    if let Ok(Some(request)) = Request::from_frame(bytes) {
        assert_eq!((request.to_frame(), Request::from_frame(half)), (bytes.into(), Ok(None)));
    }
    if let Ok(Some(reply)) = Reply::from_frame(bytes) {
        assert_eq!((reply.to_frame(), Reply::from_frame(half)), (bytes.into(), Ok(None)));
    }
    decoded::<Welcome>(bytes);
    decoded::<Status>(bytes);
    decoded::<Report>(bytes);
    decoded::<Quote>(bytes);
    decoded::<Order>(bytes);
}

pub fn seeds() -> Seeds {
    let key = Random::new(&Secret::new([1; 32]), &[]).key();
    let member = Member { name: "alice".into(), role: Role::ALL[0], key: key.public() };
    let order = Order::sign([2; 32], 1, 2, Action::RevokeKey("bob".into()), &key).encode();
    let requests = [
        Request::Report,
        Request::Sync,
        Request::Read { stream: Stream::Entries, offset: 4096, len: 512 },
        Request::Skim { from: 0, until: 4096 },
        Request::Order(order.clone()),
        Request::Attest([3; 32]),
    ];
    let replies =
        [Reply::Done(vec![4; 8]), Reply::Denied(Denied::ALL[0]), Reply::Refused("busy".into())];
    let bodies = [
        order,
        Welcome { host: [2; 32], member }.encode(),
        blank::<Status>(),
        blank::<Report>(),
        blank::<Quote>(),
    ];
    let frames = requests.iter().map(Request::to_frame).chain(replies.iter().map(Reply::to_frame));
    frames.chain(bodies).collect()
}

/// As many zeros as a `T` takes.
fn blank<T: Codec>() -> Vec<u8> {
    T::take(&mut &[0; 4096][..]).unwrap().encode()
}
