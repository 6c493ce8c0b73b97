//! The interrupts that wait for a list register.

/// Interrupt ids have 16 bits.
pub const IDS: u64 = 1 << 16;

/// A set with a bit for every id, so that it cannot overflow. Ids take turns in a circle, so that
/// one which is raised again and again does not keep the others waiting.
pub struct Waiting {
    words: [u64; IDS as usize / 64],
    /// All words from this one on are zero.
    end: usize,
    /// The id whose turn is next.
    turn: usize,
    /// The least urgent priority among the members. All of them reach Linux with it, because an
    /// ordinary interrupt with a pseudo-NMI's priority would break into code that has masked it.
    pub priority: u64,
}

impl Waiting {
    pub const fn new() -> Self {
        Self { words: [0; _], end: 0, turn: 0, priority: 0 }
    }

    pub fn insert(&mut self, id: u64, priority: u64) {
        self.words[id as usize / 64] |= 1 << (id % 64);
        self.end = self.end.max(id as usize / 64 + 1);
        self.priority = self.priority.max(priority);
    }

    /// Says whether `id` was a member. The turn passes to the id after it.
    pub fn remove(&mut self, id: u64) -> bool {
        let (word, bit) = (&mut self.words[id as usize / 64], 1 << (id % 64));
        self.turn = id as usize + 1;
        core::mem::replace(word, *word & !bit) & bit != 0
    }

    /// The member whose turn it is.
    pub fn peek(&mut self) -> Option<u64> {
        if self.end == 0 {
            return None;
        }
        let id = self.first_from(self.turn).or_else(|| self.first_from(0));
        if id.is_none() {
            (self.end, self.priority) = (0, 0);
        }
        id
    }

    fn first_from(&self, start: usize) -> Option<u64> {
        (start / 64..self.end).find_map(|index| {
            let word = self.words[index] & u64::MAX << start.saturating_sub(64 * index);
            (word != 0).then(|| 64 * index as u64 + u64::from(word.trailing_zeros()))
        })
    }

    /// Moves all members of `other` into this set.
    pub fn take_all(&mut self, other: &mut Self) {
        for (word, theirs) in self.words.iter_mut().zip(&mut other.words[..other.end]) {
            *word |= core::mem::take(theirs);
        }
        self.end = self.end.max(core::mem::take(&mut other.end));
        self.priority = self.priority.max(core::mem::take(&mut other.priority));
    }
}
