//! The boot's randomness, from every source that the board has.

use hk_board::tree::Chosen;
use hk_platform::psci::*;
use hk_platform::{Entropy, Platform};
use zerocopy::IntoBytes;

use crate::Processor;

/// A shorter seed from the boot loader could be guessed.
const MIN_SEED_BYTES: usize = 16;

pub struct Seed {
    pub entropy: Entropy,
    /// Whether any source is too large to guess.
    pub is_random: bool,
}

impl Seed {
    pub fn gather(
        hw: &dyn Platform,
        processor: &Processor,
        chosen: &Chosen,
        has_psci: bool,
    ) -> Self {
        let (cpu, firmware) = (processor.random, has_psci.then(|| from_firmware(hw)).flatten());
        let (words, more_words, now) =
            (cpu.unwrap_or_default(), firmware.unwrap_or_default(), hw.now());
        let sources = [
            words.as_bytes(),
            more_words.as_bytes(),
            now.as_bytes(),
            &chosen.rng_seed,
            &chosen.kaslr_seed,
        ];
        let is_random =
            cpu.is_some() || firmware.is_some() || chosen.rng_seed.len() >= MIN_SEED_BYTES;
        Self { entropy: Entropy::new(&sources), is_random }
    }

    /// Replaces the boot loader's seeds with new ones, from which Linux learns nothing of the
    /// daemon's. With no randomness to draw on, Linux keeps what the boot loader gave.
    pub fn reseed(&mut self, chosen: &mut Chosen) {
        if self.is_random {
            chosen.rng_seed = self.entropy.draw().into();
            chosen.kaslr_seed = self.entropy.draw()[..8].into();
        }
    }
}

/// What the firmware's random number generator gives, if there is one.
fn from_firmware(hw: &dyn Platform) -> Option<[u64; 3]> {
    const VERSION_1_0: i32 = 0x1_0000;
    let call =
        |function: u64, argument: u32| hw.firmware([function, argument.into(), 0, 0, 0, 0, 0, 0]);
    let ask = |function: u32, argument| call(function.into(), argument)[0] as i32;
    // Older firmware may take an unknown call badly, so each step asks for the next.
    let is_offered = ask(PSCI_VERSION, 0) >= VERSION_1_0
        && ask(PSCI_FEATURES, SMCCC_VERSION) >= 0
        && ask(TRNG_VERSION, 0) > 0;
    let [status, words @ ..] = is_offered.then(|| call(smc64(TRNG_RND), 192))?;
    (status == 0).then_some(words)
}
