//! Shares the pool and the log disk fairly, so that one who floods them is slowed alone.
//!
//! Every byte is charged to an [`Account`]. Each lane keeps a [`Meter`] for each account, and
//! flushes it to the shared table only every few pages, so an ordinary call writes nothing shared.

use core::cell::UnsafeCell;

use hk_abi::linux::Room;

use crate::Kernel;
use crate::sync::{Masked, RawLock};

/// Who is charged for a thread's records: a user, a container, or the host's root.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Account(u64);

impl Account {
    /// The host's root, whom the disk never slows.
    pub const ROOT: Self = Self(0);

    pub const fn user(uid: u32) -> Self {
        Self(uid as u64)
    }

    /// The container whose first process started at this time.
    pub const fn container(started: u64) -> Self {
        Self(1 << 63 | started)
    }

    /// The user's id, or -1 for a container.
    pub(crate) fn uid(self) -> i64 {
        u32::try_from(self.0).map_or(-1, i64::from)
    }
}

/// A lane flushes a meter once it has counted this much.
const FLUSH_BYTES: u32 = 8 * 1024;
const TAB_BITS: u32 = 6;

/// What an account has written in one lane.
#[derive(Clone, Copy)]
struct Meter {
    account: Account,
    /// The bytes that the shared table has yet to learn of.
    unflushed: u32,
    /// The bytes that it wrote lately.
    recent: u32,
    is_slowed: bool,
}

/// One lane's meters. All zeros are valid, and charge the host's root.
pub(crate) struct Meters {
    /// The index of the meter that is charged now.
    current: u8,
    /// The lane's position up to which bytes are charged.
    pub charged: u64,
    /// The position at which every meter's recent bytes are next halved.
    halving: u64,
    /// The account that was last found to be dropped, and the room then.
    dropped: (Account, Room),
    meters: [Meter; 1 << TAB_BITS],
}

/// An account's meter. The host's root has the first to itself.
#[inline(always)]
fn index_of(account: Account) -> u8 {
    let hash = (account.0.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - TAB_BITS)) as u8;
    hash.max((account != Account::ROOT).into())
}

impl Meters {
    #[inline(always)]
    fn current(&mut self) -> &mut Meter {
        &mut self.meters[usize::from(self.current) % (1 << TAB_BITS)]
    }

    /// Charges what was written since the last call.
    #[inline(always)]
    pub fn charge(&mut self, position: u64) {
        let bytes = position.wrapping_sub(core::mem::replace(&mut self.charged, position)) as u32;
        let meter = self.current();
        (meter.unflushed, meter.recent) =
            (meter.unflushed.wrapping_add(bytes), meter.recent.wrapping_add(bytes));
    }

    /// Charges a seal's bytes and its header. The lane goes on at `next`, with nobody's records.
    pub fn charge_seal(&mut self, position: u64, next: u64, ring_bytes: u64) {
        self.charge(position.wrapping_add(hk_abi::seal::HEADER_BYTES as u64));
        (self.charged, self.current) = (next, index_of(Account::ROOT));
        if next >= self.halving {
            self.halving = next.wrapping_add(ring_bytes / 2);
            self.meters.iter_mut().for_each(|meter| meter.recent /= 2);
        }
    }

    /// Makes the account pay for what follows.
    #[inline(always)]
    pub fn turn_to<K: Kernel>(&mut self, account: Account) -> Verdict {
        self.current = index_of(account);
        let meter = self.current();
        if meter.account == account && meter.unflushed < FLUSH_BYTES && !meter.is_slowed {
            return Verdict::Free;
        }
        meter.settle_for::<K>(account)
    }

    /// Adds the current account's new bytes to the shared table.
    pub fn flush<K: Kernel>(&mut self) {
        let meter = self.current();
        charge::<K>(meter.account, core::mem::take(&mut meter.unflushed), false);
    }

    fn tab_of(&self, account: Account) -> Option<&Meter> {
        self.meters.get(usize::from(index_of(account))).filter(|meter| meter.account == account)
    }

    /// Whether the account has written a good part of the last ringful.
    pub fn is_heavy(&self, account: Account, ring_bytes: u64) -> bool {
        self.tab_of(account).is_some_and(|meter| u64::from(meter.recent) >= ring_bytes / 16)
    }

    /// Whether the account's records are to be counted as lost, and not written.
    #[inline(always)]
    pub fn is_dropped<K: Kernel>(&mut self, account: Account) -> bool {
        self.is_slowed(account) && self.is_still_dropped::<K>(account)
    }

    /// Whether a dropped account still is. It runs at full speed, so the shared table is asked only
    /// when the room changes.
    #[inline(never)]
    fn is_still_dropped<K: Kernel>(&mut self, account: Account) -> bool {
        let case = (account, K::room());
        if self.dropped != case
            && if_over::<K, _>(account, 0, |share, _| share.is_dropped) == Some(true)
        {
            self.dropped = case;
        }
        self.dropped == case
    }

    /// Whether the account was slowed when this lane last asked.
    #[inline(always)]
    pub fn is_slowed(&self, account: Account) -> bool {
        self.tab_of(account).is_some_and(|meter| meter.is_slowed)
    }
}

impl Meter {
    #[inline(never)]
    fn settle_for<K: Kernel>(&mut self, account: Account) -> Verdict {
        if self.account != account {
            // The account that loses the meter is checked again when it gets one back.
            charge::<K>(self.account, self.unflushed, false);
            *self = Self { account, unflushed: 0, recent: 0, is_slowed: false };
        }
        let verdict = charge::<K>(account, core::mem::take(&mut self.unflushed), true);
        self.is_slowed = verdict != Verdict::Free;
        verdict
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Free,
    Slowed,
    /// It is slowed, and the log is due to say so.
    SlowedAndUnreported,
}

const MAX_ACCOUNTS: usize = 256;
/// What an account has written is forgotten at the rate that would fill the rest of the disk in
/// this time. So one who writes more slowly than that is never slowed.
const FORGET_SECONDS: u64 = 24 * 3600;
/// A slowed account may write at the rate that would reach the reserve in this time.
const TRICKLE_SECONDS: u64 = 3600;
const REPORT_SECONDS: u64 = 60;
/// Under `drop-new` nobody waits for ever: after so long, the account loses its records instead.
const MAX_WAIT_SECONDS: u64 = 600;

/// What an account has written in all lanes. Times are seconds of uptime.
#[derive(Clone, Copy)]
struct Share {
    account: Account,
    /// The bytes that are not forgotten yet.
    written: u64,
    /// The bytes that it may still write while it is slowed. It waits while this is negative.
    credit: i64,
    updated: u64,
    report_due: u64,
    /// When it was last found within its share.
    last_within: u64,
    is_slowed: bool,
    is_dropped: bool,
}

impl Share {
    const UNUSED: Self = Self {
        account: Account::ROOT,
        written: 0,
        credit: 0,
        updated: 0,
        report_due: 0,
        last_within: 0,
        is_slowed: false,
        is_dropped: false,
    };

    /// Whether the account is over its share: room is short, and it has written more than is left.
    fn is_over(&self, room: Room) -> bool {
        room.is_short() && self.written > room.left.max(room.capacity / 32)
    }

    /// Charges the bytes, and returns whether the account is over its share.
    fn update(&mut self, bytes: u32, room: Room, now: u64) -> bool {
        let seconds = now.saturating_sub(core::mem::replace(&mut self.updated, now));
        // An account that others' records have put over its share has not waited yet.
        if self.is_over(room) && self.is_slowed {
            // The disk's last tenth is kept for the others.
            let rate = room.left.saturating_sub(room.capacity / 10) / TRICKLE_SECONDS;
            let credit = self.credit.saturating_add_unsigned(rate.saturating_mul(seconds));
            self.credit = credit.min(rate as i64).saturating_sub(bytes.into());
        } else {
            let forgotten = (room.left / FORGET_SECONDS).saturating_mul(seconds);
            (self.written, self.credit) = (self.written.saturating_sub(forgotten), 0);
            self.last_within = now;
        }
        self.written = self.written.saturating_add(bytes.into()).min(room.capacity);
        self.is_slowed = self.is_over(room);
        self.is_dropped =
            room.drops_when_full() && now.saturating_sub(self.last_within) >= MAX_WAIT_SECONDS;
        self.is_slowed
    }
}

struct Table {
    /// The room that the daemon last published, and what accounts have written since.
    published: u64,
    unpublished: u64,
    shares: [Share; MAX_ACCOUNTS],
}

impl Table {
    /// The room, less what was written since the daemon published it. A flood can outrun the daemon
    /// by several MiB, which is all of a small disk's reserve.
    fn room(&mut self, mut room: Room, bytes: u32) -> Room {
        if core::mem::replace(&mut self.published, room.left) != room.left {
            self.unpublished = 0;
        }
        self.unpublished = self.unpublished.wrapping_add(bytes.into());
        room.left = room.left.saturating_sub(self.unpublished);
        room
    }

    /// An account's share. One that has none yet takes the place of the lightest.
    fn share_of(&mut self, account: Account) -> &mut Share {
        let shares = || self.shares.iter().enumerate();
        let found = shares().find(|(_, share)| share.account == account);
        let place = found.or_else(|| shares().min_by_key(|(_, share)| share.written));
        let index = place.map_or(0, |(index, _)| index);
        let share = &mut self.shares[index % MAX_ACCOUNTS];
        if share.account != account {
            *share = Share { account, ..Share::UNUSED };
        }
        share
    }
}

/// The table that all lanes share, on cache lines of its own.
#[repr(align(64))]
pub(crate) struct Shares {
    lock: RawLock,
    table: UnsafeCell<Table>,
}

// SAFETY: the table is reached only with the lock held.
unsafe impl Sync for Shares {}

impl Shares {
    pub const fn new() -> Self {
        let table = Table { published: 0, unpublished: 0, shares: [Share::UNUSED; MAX_ACCOUNTS] };
        Self { lock: RawLock::new(), table: UnsafeCell::new(table) }
    }
}

/// Charges the account. If it is then over its share, `act` gets the share and the time.
fn if_over<K: Kernel, R>(
    account: Account,
    bytes: u32,
    act: impl FnOnce(&mut Share, u64) -> R,
) -> Option<R> {
    if account == Account::ROOT {
        return None;
    }
    let (shares, now) = (&K::globals().shares, K::uptime() / 1_000_000_000);
    let _masked = Masked::<K>::begin();
    shares.lock.lock();
    // SAFETY: the lock is held.
    let table = unsafe { &mut *shares.table.get() };
    let room = table.room(K::room(), bytes);
    let share = table.share_of(account);
    let result = share.update(bytes, room, now).then(|| act(share, now));
    // SAFETY: it was locked above.
    unsafe { shares.lock.unlock() };
    result
}

fn charge<K: Kernel>(account: Account, bytes: u32, can_report: bool) -> Verdict {
    let verdict = if_over::<K, _>(account, bytes, |share, now| {
        if !can_report || now < share.report_due {
            return Verdict::Slowed;
        }
        share.report_due = now.saturating_add(REPORT_SECONDS);
        Verdict::SlowedAndUnreported
    });
    verdict.unwrap_or(Verdict::Free)
}

/// Whether the account is slowed, and has used up what it may write for now.
pub(crate) fn must_wait<K: Kernel>(account: Account) -> bool {
    if_over::<K, _>(account, 0, |share, _| share.credit < 0 && !share.is_dropped) == Some(true)
}
