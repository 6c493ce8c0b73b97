//! The way from a PCI host to the log controller.
//!
//! The controller's BARs go at the end of the host's 32-bit window, which Linux loses. A bridge on
//! the way is hidden, unless it leads to something that Linux may have. Such a shared bridge
//! forwards the BARs through its prefetchable window, and its other windows stay Linux's.

use alloc::vec::Vec;

use hk_abi::controller::PciPath;
use hk_board::{Board, Streams, Window};
use hk_platform::pci::*;
use hk_platform::register::{ReadWriteable, Readable, Writeable};
use hk_platform::setup::{PciHost, SharedBridge};
use hk_platform::{PAGE, Platform, Span};

use super::{Found, Survey};

pub struct Route {
    /// Its place among the board's hosts.
    pub host: usize,
    configuration: PciHost,
    controller: u64,
    /// The bridges on the way, from the root down. The shared ones come first.
    bridges: Vec<u64>,
    pub shared: Vec<SharedBridge>,
    pub hidden: [Span; 2],
}

/// What the log controller has taken of its host's window.
pub struct Claim {
    /// The BAR that its driver uses, as the CPU finds it.
    pub registers: Span,
    /// All that Linux loses, in the CPU's addresses and in the bus's.
    pub lost: Span,
    pub on_bus: Span,
    /// What is left of the window.
    pub window: Window,
}

impl Route {
    pub fn find(hw: &dyn Platform, survey: &Survey, index: usize, path: &PciPath) -> Option<Self> {
        let (host, found) = (survey.hosts[index], &survey.found[index]);
        let function = |found: &Found| host.function(hw, found.requester);
        let controller =
            survey.find(index, path).filter(|found| !function(found).is_bridge())?.requester;
        let below = |bridge: &Found| {
            bridge.buses.map_or(Span::default(), |(first, last)| requesters(first, last))
        };
        let bridges: Vec<&Found> =
            found.iter().filter(|bridge| below(bridge).contains(controller)).collect();

        // A request reaches the SMMU only if every port on its way up has ACS.
        let isolates = |bridge: &Found| {
            let mut above = bridges
                .iter()
                .filter(|above| below(above).contains(bridge.requester))
                .map(|above| function(above));
            function(bridge).can_isolate()
                && above.all(|above| !above.is_port() || above.can_isolate())
        };
        // The filter lets Linux have what is beside a bridge in a switch on the same terms.
        let may_have = |port: &Found| host.is_translated == 0 || isolates(port);
        let has_neighbours = |bridge: &Found| {
            let is_beside = |other: &&Found| {
                other.requester != bridge.requester
                    && RID::BUS.read(other.requester) == RID::BUS.read(bridge.requester)
            };
            may_have(bridge) && found.iter().filter(is_beside).any(may_have)
        };
        let must_show = |depth: usize| {
            let bridge = bridges[depth];
            // Linux looks for a device's other functions only if it finds the first.
            let is_first_of_several = RID::FUNCTION.read(bridge.requester) == 0
                && function(bridge).at(HEADER_TYPE).is_set(HEADER_TYPE::MULTI_FUNCTION);
            bridges.get(depth + 1).is_some_and(|next| has_neighbours(next))
                || is_first_of_several && (depth == 0 || has_neighbours(bridge))
        };
        let can_share = |bridge: &&&Found| {
            function(bridge).express().is_some()
                && function(bridge).probe(PREFETCHABLE_WINDOW).1 != 0
        };
        let count = (0..bridges.iter().take_while(can_share).count())
            .rfind(|&depth| must_show(depth))
            .map_or(0, |last| last + 1);
        let describe = |depth: usize| SharedBridge {
            requester: bridges[depth].requester,
            secondary_bus: RID::BUS.read(below(bridges[depth]).start),
            isolates: bridges.get(depth + 1).is_some_and(|next| isolates(next)).into(),
        };
        let hidden = match (bridges.get(count), bridges.last()) {
            (Some(top), _) => [Span::new(top.requester, 1), below(top)],
            (None, Some(last)) => [Span::default(), below(last)],
            // The other functions of its device could reset it.
            (None, None) => {
                [Span::new(RID::FUNCTION::CLEAR.modify(controller), 8), Span::default()]
            }
        };
        for lost in
            found.iter().filter(|one| one.requester != controller && !function(one).is_bridge())
        {
            if hidden.iter().any(|hidden| hidden.contains(lost.requester)) {
                let [bus, device, function] =
                    [RID::BUS, RID::DEVICE, RID::FUNCTION].map(|part| part.read(lost.requester));
                let name = format_args!("{:04x}:{bus:02x}:{device:02x}.{function}", host.segment);
                hw.print(format_args!(
                    "PCI {name} is withheld: nothing keeps it apart from the log controller"
                ));
            }
        }
        Some(Self {
            host: index,
            configuration: host,
            controller,
            shared: (0..count).map(describe).collect(),
            bridges: bridges.iter().map(|bridge| bridge.requester).collect(),
            hidden,
        })
    }

    /// Hides the bridges that would have been shared too, for a controller that is not connected.
    pub fn share_nothing(&mut self, hw: &dyn Platform) {
        if let Some(top) = self.shared.first().map(|bridge| bridge.requester) {
            let numbers = self.configuration.function(hw, top).at(BUS_NUMBERS).extract();
            let below = requesters(
                numbers.read(BUS_NUMBERS::SECONDARY),
                numbers.read(BUS_NUMBERS::SUBORDINATE),
            );
            (self.hidden, self.shared) = ([Span::new(top, 1), below], Vec::new());
        }
    }

    pub fn has_bridges(&self) -> bool {
        !self.bridges.is_empty()
    }

    /// The streams of all that is hidden. A bridge to conventional PCI puts an id of its own on the
    /// controller's requests.
    pub fn streams(&self, board: &Board) -> Vec<Streams> {
        let host = &board.pci_hosts[self.host];
        let Some(Streams { iommu, ids }) = host.streams else { return Vec::new() };
        if ids.len() != host.requesters.len() {
            return alloc::vec![Streams { iommu, ids }];
        }
        let hidden = self.hidden.iter().filter(|hidden| !hidden.is_empty());
        hidden
            .map(|hidden| Streams {
                iommu,
                ids: Span::new(ids.start + hidden.start - host.requesters.start, hidden.len()),
            })
            .collect()
    }

    /// Gives the controller its addresses, opens the bridges to them, and turns it on. `None` if
    /// it has no BAR of that `index`, or the window has no room.
    pub fn connect(&self, hw: &dyn Platform, board: &Board, index: u8) -> Option<Claim> {
        let mut window =
            *board.pci_hosts[self.host].windows.iter().find(|window| window.is_low_memory)?;
        let room = Span::new(window.bus_address, window.span.len());
        let for_cpu =
            |span: Span| Span::new(window.span.start + span.start - room.start, span.len());
        let controller = self.configuration.function(hw, self.controller);
        let bridges = self.bridges.iter().map(|&bridge| self.configuration.function(hw, bridge));

        let top = room.end / WINDOW_GRANULE * WINDOW_GRANULE;
        let forwarded = Span { start: place_bars(controller, top, room)?, end: top };
        let registers = controller.bars().find(|bar| bar.index == u64::from(index))?.span;
        // A bridge that forwards decodes its own BARs too, so they go where nothing reaches them.
        let bottom = bridges
            .clone()
            .try_fold(forwarded.start, |top, bridge| place_bars(bridge, top, room))?;
        let on =
            COMMAND::MEMORY_SPACE::SET + COMMAND::BUS_MASTER::SET + COMMAND::INTERRUPT_DISABLE::SET;
        for (depth, bridge) in bridges.clone().enumerate() {
            open_window(bridge, forwarded, depth < self.shared.len());
            bridge.isolate();
        }
        for function in bridges.chain([controller]) {
            // Both ends of a link must agree, and Linux sets its own to what it finds above them.
            if let Some(express) = function.express() {
                function
                    .at(DEVICE_CONTROL.after(express))
                    .modify(DEVICE_CONTROL::MAX_PAYLOAD_SIZE::Bytes128);
            }
            function.at(COMMAND).write(on);
        }

        let on_bus = Span { start: bottom, ..room };
        let (registers, lost) = (for_cpu(registers), for_cpu(on_bus));
        window.span.end = lost.start;
        Some(Claim { registers, lost, on_bus, window })
    }
}

/// Puts a function's memory BARs below `top`. Returns the start of the last mebibyte that they use.
fn place_bars(function: Function<'_>, mut top: u64, room: Span) -> Option<u64> {
    function.at(function.rom()).set(0);
    for bar in function.bars() {
        let alignment = bar.span.len().max(PAGE);
        top = top.checked_sub(alignment)? / alignment * alignment;
        function.at(BAR.nth(bar.index)).set(top);
        if bar.is_64_bit {
            function.at(BAR.nth(bar.index + 1)).set(0);
        }
    }
    Some(top / WINDOW_GRANULE * WINDOW_GRANULE).filter(|&start| start >= room.start)
}

/// Has the bridge forward `span` and nothing else.
fn open_window(bridge: Function<'_>, span: Span, is_shared: bool) {
    let open = MEMORY_WINDOW::BASE.val(span.start / WINDOW_GRANULE)
        + MEMORY_WINDOW::LIMIT.val(span.end / WINDOW_GRANULE - 1);
    let (used, unused) = if is_shared {
        (PREFETCHABLE_WINDOW, MEMORY_WINDOW)
    } else {
        (MEMORY_WINDOW, PREFETCHABLE_WINDOW)
    };
    bridge.at(PREFETCHABLE_BASE_UPPER).set(0);
    bridge.at(PREFETCHABLE_LIMIT_UPPER).set(0);
    bridge.at(used).write(open);
    // A window is closed when its base is above its limit.
    bridge.at(unused).write(MEMORY_WINDOW::BASE::SET);
    bridge.at(IO_WINDOW_UPPER).set(0);
    bridge.at(IO_WINDOW).write(IO_WINDOW::BASE::SET);
}
