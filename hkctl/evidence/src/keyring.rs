//! Derives each segment's key from the secret key of a member of the host's roster.

use hk_abi::dump;
use hk_store::keys::{DataKey, Envelope, PublicKey, Ratchet, Secret, SecretKey, Wrap};
use hk_store::ledger::Epoch;
use hk_store::order::Action;

use crate::ledger::Ledger;

/// The copies of `epoch`'s secret that are encrypted to `member`, each with its ephemeral key. The
/// epoch's own record has some, and later grants may add more.
pub(crate) fn wraps<'a>(
    ledger: &'a Ledger,
    epoch: &'a Epoch,
    member: &PublicKey,
) -> impl Iterator<Item = (&'a PublicKey, &'a Wrap)> + use<'a> {
    let fingerprint = member.fingerprint();
    let grants =
        ledger.decisions.iter().filter_map(|decision| match &decision.order.terms.action {
            Action::Grant(grant) => Some((&grant.ephemeral, &grant.wraps)),
            _ => None,
        });
    std::iter::once((&epoch.ephemeral, &epoch.wraps))
        .chain(grants)
        .flat_map(|(ephemeral, wraps)| wraps.iter().map(move |wrap| (ephemeral, wrap)))
        .filter(move |(_, wrap)| {
            wrap.epoch == epoch.number && fingerprint.starts_with(&wrap.member)
        })
}

pub(crate) fn epoch_secret(ledger: &Ledger, epoch: &Epoch, member: &SecretKey) -> Option<Secret> {
    wraps(ledger, epoch, &member.public())
        .find_map(|(ephemeral, wrap)| Envelope::from(ephemeral, member).ok()?.unwrap(wrap).ok())
}

pub(crate) fn dump_key(ledger: &Ledger, member: &SecretKey, number: u64) -> Option<dump::Key> {
    let epoch = ledger.epochs.iter().rfind(|epoch| epoch.number == number)?;
    Some(epoch_secret(ledger, epoch, member)?.dump_key(number))
}

/// Derives segments' keys. It keeps the ratchet's place, so rising indices cost one step each.
#[derive(Default)]
pub(crate) struct Keyring {
    /// An epoch, the segment whose key comes next, and the ratchet if the member has a wrap.
    current: Option<(u64, u64, Option<Ratchet>)>,
}

impl Keyring {
    /// No epoch is longer, so a forged index cannot make the ratchet spin for ever.
    const MAX_STEPS: u64 = hk_store::ledger::MAX_EPOCH_SEGMENTS;

    pub fn key(&mut self, ledger: &Ledger, member: &SecretKey, index: u64) -> Option<DataKey> {
        let epoch =
            ledger.epoch_of(index).filter(|epoch| index - epoch.start.size < Self::MAX_STEPS)?;
        self.current.take_if(|(number, next, _)| *number != epoch.number || *next > index);
        let (_, next, ratchet) = self.current.get_or_insert_with(|| {
            (epoch.number, epoch.start.size, epoch_secret(ledger, epoch, member).map(Ratchet::new))
        });
        let ratchet = ratchet.as_mut()?;
        (*next..index).for_each(|_| ratchet.skip());
        *next = index + 1;
        Some(ratchet.next_key())
    }
}
