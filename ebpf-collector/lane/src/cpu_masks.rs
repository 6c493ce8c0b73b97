//! Which lanes may hold a thread's unsealed records, so that a critical call seals only those.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use hk_abi::MAX_CPUS;

/// How many masks there are. Threads whose ids differ by a multiple of this share one, which costs
/// only a needless look.
pub(crate) const ROWS: usize = 1024;

/// A bit for each CPU. It is set and cleared only under the lock of that CPU's lane.
#[repr(align(64))]
struct Row([AtomicU64; MAX_CPUS.div_ceil(64)]);

pub(crate) struct CpuMasks([Row; ROWS]);

impl CpuMasks {
    pub const fn new() -> Self {
        Self([const { Row([const { AtomicU64::new(0) }; _]) }; _])
    }

    #[inline(always)]
    fn word(&self, tid: u32, cpu: usize) -> &AtomicU64 {
        &self.0[tid as usize % ROWS].0[cpu % MAX_CPUS / 64]
    }

    /// Sets the CPU's bit. It stays set until a critical call clears it, so most threads only ever
    /// read their mask.
    #[inline(always)]
    pub fn note(&self, tid: u32, cpu: usize) {
        let (word, bit) = (self.word(tid, cpu), 1 << (cpu % 64));
        if word.load(Relaxed) & bit == 0 {
            word.fetch_or(bit, Relaxed);
        }
    }

    pub fn clear(&self, tid: u32, cpu: usize) {
        self.word(tid, cpu).fetch_and(!(1 << (cpu % 64)), Relaxed);
    }

    /// Calls `act` with each CPU that has been noted for the thread.
    pub fn for_each(&self, tid: u32, mut act: impl FnMut(usize)) {
        for (index, word) in self.0[tid as usize % ROWS].0.iter().enumerate() {
            let mut bits = word.load(Relaxed);
            while bits != 0 {
                act(index * 64 + bits.trailing_zeros() as usize);
                bits &= bits - 1;
            }
        }
    }
}
