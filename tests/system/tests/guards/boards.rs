//! The boards on which the guards are tried: `virt` in every run, and the two servers with `--all`.
//! `rme` has the guards that granule protection keeps.

use std::ops::Index;
use std::sync::LazyLock;

use hk_system_tests::Host;
pub use hk_system_tests::machine::Board;

/// Where a board has its memory and its devices.
pub struct Map {
    pub ram: u64,
    pub ecam: u64,
    pub distributor: u64,
    pub redistributors: u64,
    pub its: u64,
}

const VIRT: Map = Map {
    ram: 0x4000_0000,
    ecam: 0x40_1000_0000,
    distributor: 0x0800_0000,
    redistributors: 0x080a_0000,
    its: 0x0808_0000,
};

const SBSA: Map = Map {
    ram: 1 << 40,
    ecam: 0xf000_0000,
    distributor: 0x4006_0000,
    redistributors: 0x4008_0000,
    its: 0x4408_1000,
};

pub const fn map(board: Board) -> &'static Map {
    if matches!(board, Board::Sbsa) { &SBSA } else { &VIRT }
}

pub fn host(name: &str, board: Board) -> Host {
    Host::new(&format!("{name}-{board:?}")).with(|machine| machine.board = board)
}

/// What a boot gives on each board. A board boots when a test first asks for it.
pub struct PerBoard<T>(pub [LazyLock<T>; 4]);

impl<T> Index<Board> for PerBoard<T> {
    type Output = T;

    fn index(&self, board: Board) -> &T {
        let boards = [Board::Virt, Board::VirtUefi, Board::Sbsa, Board::Rme];
        &self.0[boards.iter().position(|&known| known == board).unwrap()]
    }
}

/// Makes a [`PerBoard`] of a function of the board.
macro_rules! per_board {
    ($boot:expr) => {
        PerBoard([
            std::sync::LazyLock::new(|| $boot(Board::Virt)),
            std::sync::LazyLock::new(|| $boot(Board::VirtUefi)),
            std::sync::LazyLock::new(|| $boot(Board::Sbsa)),
            std::sync::LazyLock::new(|| $boot(Board::Rme)),
        ])
    };
}

/// Makes three tests of each function of the board: `NAME::virt`, and the slow `NAME::virt_uefi` and
/// `NAME::sbsa`. An attribute goes to the first.
macro_rules! on_each_board {
    ($($(#[$attribute:meta])* $name:ident,)+) => {$(
        mod $name {
            #[test]
            $(#[$attribute])*
            fn virt() {
                super::$name(super::Board::Virt);
            }

            #[test]
            #[ignore = "slow"]
            fn virt_uefi() {
                super::$name(super::Board::VirtUefi);
            }

            #[test]
            #[ignore = "slow"]
            fn sbsa() {
                super::$name(super::Board::Sbsa);
            }
        }
    )+};
}

/// Makes the test `rme::NAME` of each function of the board.
macro_rules! on_rme {
    ($($(#[$attribute:meta])* $name:ident,)+) => {
        mod rme {$(
            #[test]
            $(#[$attribute])*
            fn $name() {
                super::$name(super::Board::Rme);
            }
        )+}
    };
}

pub(crate) use on_each_board;
pub(crate) use on_rme;
pub(crate) use per_board;
