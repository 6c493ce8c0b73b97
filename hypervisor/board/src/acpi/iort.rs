//! The IORT: the way that each device's ids take, through an SMMU or past it, to an ITS.

use alloc::string::String;
use alloc::vec::Vec;
use alloc::{format, vec};
use core::mem::offset_of;

use hk_platform::gic::FRAME;
use zerocopy::IntoBytes;

use super::Error;
use super::table::{Entry, HEADER_BYTES, Table, layouts, put};
use crate::{Device, Dma, Iommu, Reason, Span, StreamMemory, Streams};

layouts! {
    struct NodeList {
        count: u32,
        offset: u32,
        reserved: u32,
    }

    struct NodeHeader {
        kind: u8,
        length: u16,
        revision: u8,
        identifier: u32,
        mapping_count: u32,
        mapping_offset: u32,
    }

    struct IdMapping {
        input_base: u32,
        /// One less than the number of ids.
        id_count: u32,
        output_base: u32,
        /// The offset of a node in the table.
        output_reference: u32,
        flags: u32,
    }

    struct RootComplex {
        memory_properties: u64,
        ats_attribute: u32,
        segment: u32,
    }

    struct SmmuV3 {
        base_address: u64,
        flags: u32,
        reserved: u32,
        vatos_address: u64,
        model: u32,
    }

    struct Rmr {
        flags: u32,
        count: u32,
        offset: u32,
    }

    struct RmrRange {
        base_address: u64,
        length: u64,
        reserved: u32,
    }
}

const ITS_GROUP: u8 = 0;
const NAMED_COMPONENT: u8 = 1;
const ROOT_COMPLEX: u8 = 2;
const SMMU_V2: u8 = 3;
const SMMU_V3: u8 = 4;
const RMR: u8 = 6;

/// Where the fields of a node's own kind start.
const BODY: usize = size_of::<NodeHeader>();
const COMPONENT_NAME: usize = BODY + 13;
/// In a mapping's flags: every input has the same output.
const SINGLE_MAPPING: u32 = 1;
/// The other models have errata that the monitor does not work around.
const GENERIC_SMMU: u32 = 0;
const REQUESTER_IDS: u64 = 1 << 16;

/// Empty on a board that has no IORT.
pub struct Iort<'a> {
    nodes: Vec<Node<'a>>,
}

struct Node<'a> {
    /// Without its mappings.
    entry: Entry<'a>,
    kind: Kind,
    mappings: Vec<IdMapping>,
}

#[derive(PartialEq)]
enum Kind {
    /// With the ids that the MADT gives its members.
    ItsGroup(Vec<u32>),
    /// With its path in the namespace, spelled as the inventory does.
    Component(String),
    /// With its segment.
    RootComplex(u32),
    /// With its place among the board's IOMMUs, if the monitor can drive it.
    Smmu(Span, Option<usize>),
    Rmr,
    Other,
}

impl IdMapping {
    fn is_single(self) -> bool {
        self.flags & SINGLE_MAPPING != 0
    }

    fn len(self) -> u64 {
        if self.is_single() { 1 } else { u64::from(self.id_count) + 1 }
    }

    fn inputs(self) -> Span {
        Span::new(self.input_base.into(), self.len())
    }

    fn outputs(self) -> Span {
        Span::new(self.output_base.into(), self.len())
    }

    /// One mapping that does what this and then `next` do, for the ids that both take.
    fn then(self, next: Self) -> Option<Self> {
        let (from, to) = (self.outputs(), next.inputs());
        let both = Span { start: from.start.max(to.start), end: from.end.min(to.end) };
        Some(Self {
            id_count: both.len().checked_sub(1)? as u32,
            input_base: self.input_base.checked_add((both.start - from.start) as u32)?,
            output_base: next.output_base.checked_add((both.start - to.start) as u32)?,
            output_reference: next.output_reference,
            flags: self.flags,
        })
    }
}

impl<'a> Iort<'a> {
    pub fn parse(table: Option<Table<'a>>) -> Result<Self, Error> {
        let mut iort = Self { nodes: Vec::new() };
        let Some(table) = table else { return Ok(iort) };
        let list: NodeList = table.at(HEADER_BYTES)?;
        let length = |node: Entry<'_>| Ok(node.at::<NodeHeader>(0)?.length.into());
        let mut iommus = 0..;
        for entry in table.entries(list.offset as usize, list.count, length)? {
            let header: NodeHeader = entry.at(0)?;
            let mappings = entry.array(header.mapping_offset, header.mapping_count)?;
            // An RMR node's ranges may follow its mappings. Any other node's fields come first.
            let is_whole = mappings.is_empty() || header.kind == RMR;
            let entry =
                if is_whole { entry } else { entry.part(0..header.mapping_offset as usize)? };
            entry.at::<NodeHeader>(0)?;
            let kind = match header.kind {
                ITS_GROUP => Kind::ItsGroup(entry.array(BODY as u32 + 4, entry.at(BODY)?)?),
                NAMED_COMPONENT => Kind::Component(component_path(entry)),
                ROOT_COMPLEX => Kind::RootComplex(entry.at::<RootComplex>(BODY)?.segment),
                SMMU_V2 => Kind::Smmu(Span::new(entry.at(BODY)?, entry.at(BODY + 8)?), None),
                SMMU_V3 => {
                    let SmmuV3 { base_address, model, .. } = entry.at(BODY)?;
                    let index = (model == GENERIC_SMMU).then(|| iommus.next()).flatten();
                    Kind::Smmu(Span::new(base_address, 2 * FRAME), index)
                }
                RMR => Kind::Rmr,
                _ => Kind::Other,
            };
            iort.nodes.push(Node { entry, kind, mappings });
        }
        if iort.nodes.len() != list.count as usize {
            return Err(table.damaged("it has fewer nodes than it says"));
        }
        let mut mappings = iort.nodes.iter().flat_map(|node| &node.mappings);
        // Linux takes a reference of zero for a mapping that is not in use.
        if mappings.any(|&mapping| mapping.output_reference != 0 && iort.target(mapping).is_none())
        {
            return Err(table.damaged("an id mapping leads to no node"));
        }
        Ok(iort)
    }

    fn target(&self, mapping: IdMapping) -> Option<&Node<'a>> {
        let offset = mapping.output_reference as usize;
        let index = self.nodes.binary_search_by_key(&offset, |node| node.entry.offset);
        index.ok().map(|index| &self.nodes[index])
    }

    fn streams(&self, mapping: IdMapping) -> Option<Streams> {
        match self.target(mapping)?.kind {
            Kind::Smmu(_, iommu) => Some(Streams { iommu: iommu?, ids: mapping.outputs() }),
            _ => None,
        }
    }

    fn mappings_of(&self, kind: Kind) -> impl Iterator<Item = IdMapping> {
        let nodes = self.nodes.iter().filter(move |node| node.kind == kind);
        nodes.flat_map(|node| node.mappings.iter().copied())
    }

    /// A device's mappings as they would be with no SMMU on the way.
    fn straight_to_its(&self, node: &Node<'_>) -> impl Iterator<Item = IdMapping> {
        let onward = |&mapping: &IdMapping| {
            let smmu = self.target(mapping).filter(|next| matches!(next.kind, Kind::Smmu(..)));
            // An SMMU's single mapping is for its own interrupts.
            let next = smmu.into_iter().flat_map(|smmu| &smmu.mappings);
            let next = next.filter(|next| !next.is_single());
            next.filter_map(move |&next| mapping.then(next)).chain([mapping])
        };
        node.mappings.iter().flat_map(onward).filter(|&mapping| !self.its(mapping).is_empty())
    }

    fn its(&self, mapping: IdMapping) -> &[u32] {
        match self.target(mapping).map(|node| &node.kind) {
            Some(Kind::ItsGroup(members)) => members,
            _ => &[],
        }
    }

    /// One more than the highest device id that Linux's devices can bring to an ITS.
    pub fn device_ids(&self, its: u32) -> u64 {
        let devices = self.nodes.iter().filter(|node| node.is_device());
        let mappings = devices.flat_map(|node| self.straight_to_its(node));
        let own = mappings.filter(|&mapping| self.its(mapping).contains(&its));
        own.map(|mapping| mapping.outputs().end).fold(REQUESTER_IDS, u64::max)
    }

    pub fn iommus(&self) -> Vec<Iommu> {
        let iommu = |node: &Node<'_>| match node.kind {
            Kind::Smmu(registers, Some(_)) => Some(Iommu { registers, ..Iommu::default() }),
            _ => None,
        };
        self.nodes.iter().filter_map(iommu).collect()
    }

    /// Every SMMU, whether or not the monitor can drive it.
    pub fn withheld_smmus(&self) -> impl Iterator<Item = Device> {
        self.nodes.iter().filter_map(|node| {
            let Kind::Smmu(registers, _) = node.kind else { return None };
            Some(Device {
                name: format!("smmu@{:x}", registers.start),
                model: if node.entry.bytes[0] == SMMU_V3 { "SMMUv3" } else { "SMMUv2" }.into(),
                parent: None,
                registers: vec![registers],
                dma: Dma::Never,
                hazard: Some(Reason::Iommu),
                ..Device::default()
            })
        })
    }

    /// The streams of some requesters of a PCI segment, if one mapping leads them all to an IOMMU.
    pub fn requester_streams(&self, segment: u16, requesters: Span) -> Option<Streams> {
        let mut mappings = self.mappings_of(Kind::RootComplex(segment.into()));
        let mapping = mappings.find(|mapping| mapping.inputs().covers(requesters))?;
        let Streams { iommu, ids } = self.streams(mapping)?;
        let first = ids.start + requesters.start - mapping.inputs().start;
        Some(Streams { iommu, ids: Span::new(first, requesters.len()) })
    }

    /// A bus master's DMA counts as translated only if every one of its ids goes to an IOMMU.
    pub fn component_dma(&self, path: &str) -> Dma {
        let streams = self.mappings_of(Kind::Component(path.into())).map(|it| self.streams(it));
        let streams = streams.collect::<Option<Vec<_>>>().filter(|all| !all.is_empty());
        streams.map_or(Dma::Direct, Dma::Translated)
    }

    pub fn stream_memory(&self) -> Result<Vec<StreamMemory>, Error> {
        let mut all = Vec::new();
        for node in self.nodes.iter().filter(|node| node.kind == Kind::Rmr) {
            let Rmr { offset, count, .. } = node.entry.at(BODY)?;
            let ranges: Vec<RmrRange> = node.entry.array(offset, count)?;
            all.push(StreamMemory {
                streams: node.mappings.iter().filter_map(|&it| self.streams(it)).collect(),
                memory: ranges.iter().map(|it| Span::new(it.base_address, it.length)).collect(),
            });
        }
        Ok(all)
    }

    /// The ITS groups, the PCI segments and the devices that `is_kept`, with no SMMU between them.
    pub fn for_linux(
        &self,
        original: Table<'_>,
        is_kept: impl Fn(&str) -> bool,
    ) -> Result<Vec<u8>, Error> {
        let mut table = original.0[..HEADER_BYTES + size_of::<NodeList>()].to_vec();
        let mut list = NodeList { count: 0, offset: table.len() as u32, reserved: 0 };
        // The groups go first, so that their new offsets are known when the devices follow.
        let groups = self.nodes.iter().filter(|node| matches!(node.kind, Kind::ItsGroup(_)));
        let devices = self.nodes.iter().filter(|node| match &node.kind {
            Kind::Component(path) => is_kept(path),
            _ => node.is_device(),
        });
        let mut moves: Vec<(usize, u32)> = Vec::new();
        for node in groups.chain(devices) {
            let mut header: NodeHeader = node.entry.at(0)?;
            let (mut bytes, own) = (node.entry.bytes.to_vec(), node.entry.bytes.len());
            header.mapping_count = 0;
            for mut mapping in self.straight_to_its(node) {
                let is_target =
                    |&&(old, _): &&(usize, u32)| old == mapping.output_reference as usize;
                let Some(&(_, new)) = moves.iter().find(is_target) else { continue };
                mapping.output_reference = new;
                bytes.extend(mapping.as_bytes());
                header.mapping_count += 1;
                if bytes.len() > u16::MAX.into() {
                    return Err(original.damaged("a node has too many id mappings"));
                }
            }
            header.length = bytes.len() as u16;
            header.mapping_offset = if header.mapping_count == 0 { 0 } else { own as u32 };
            put(&mut bytes, 0, header);
            // The monitor's SMMUs refuse addresses that a device has translated for itself.
            let ats = BODY + offset_of!(RootComplex, ats_attribute);
            if let (Kind::RootComplex(_), Some(field)) = (&node.kind, bytes.get_mut(ats)) {
                *field = 0;
            }
            moves.push((node.entry.offset, table.len() as u32));
            table.extend(bytes);
            list.count += 1;
        }
        put(&mut table, HEADER_BYTES, list);
        Ok(table)
    }
}

impl Node<'_> {
    fn is_device(&self) -> bool {
        matches!(self.kind, Kind::Component(_) | Kind::RootComplex(_))
    }
}

/// The table may leave out the underscores that fill each part of a path to four characters.
fn component_path(node: Entry<'_>) -> String {
    let name = node.bytes.get(COMPONENT_NAME..).unwrap_or_default();
    let name = String::from_utf8_lossy(name.split(|&byte| byte == 0).next().unwrap_or_default());
    let parts = name.trim_start_matches('\\').split('.').map(|part| format!("{part:_<4}"));
    parts.collect::<Vec<_>>().join(".")
}
