//! A device tree from a file, and the questions about it that the monitor never asks.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use dtoolkit::model::DeviceTreeNode;
use dtoolkit::{Node, Property};
use hk_board::tree::{self, DeviceTree};

/// The most that Linux's arm64 boot protocol allows.
const MAX_BYTES: u64 = 2 << 20;

const MAGIC: [u8; 4] = [0xd0, 0x0d, 0xfe, 0xed];

const CHROMEBOOK_CHIPS: [&str; 2] = ["qcom,sc7180", "qcom,sc7280"];

pub struct Tree(pub DeviceTree);

impl Tree {
    pub fn read(path: &Path) -> Result<Self> {
        let mut blob = Vec::new();
        let read = File::open(path).and_then(|file| file.take(MAX_BYTES).read_to_end(&mut blob));
        read.with_context(|| format!("cannot read {}", path.display()))?;
        Self::parse(&blob)
            .with_context(|| format!("{} is not a usable device tree", path.display()))
    }

    fn parse(blob: &[u8]) -> Result<Self> {
        ensure!(blob.starts_with(&MAGIC), "it is not a compiled one, such as a .dtb file");
        let tree = tree::parse(blob).context("it is damaged, cut short, or over 2 MiB")?;
        ensure!(tree.find_node("/cpus").is_some(), "it has no CPUs, so it may be an overlay");
        Ok(Self(tree))
    }

    /// The `compatible` strings of a node.
    pub fn compatible(&self, path: &str) -> Vec<&str> {
        let list = self.property(path, "compatible").unwrap_or_default();
        list.split(|&byte| byte == 0).filter_map(|name| str::from_utf8(name).ok()).collect()
    }

    pub fn property(&self, path: &str, name: &str) -> Option<&[u8]> {
        DeviceTreeNode::property(self.0.find_node(path)?, name)?.value_as().ok()
    }

    /// The SMC function ids by which Linux reaches an SCMI server.
    pub fn scmi_calls(&self) -> Vec<u32> {
        fn text<'a>(node: &'a DeviceTreeNode, name: &str) -> &'a [u8] {
            node.property(name).and_then(|found| found.value_as().ok()).unwrap_or_default()
        }
        let (mut open, mut ids) = (vec![&self.0.root], Vec::new());
        while let Some(node) = open.pop() {
            if text(node, "compatible").starts_with(b"arm,scmi-smc") {
                ids.extend(
                    text(node, "arm,smc-id").first_chunk().map(|&id| u32::from_be_bytes(id)),
                );
            }
            open.extend(node.children().filter(|child| text(child, "status") != b"disabled\0"));
        }
        ids.sort_unstable();
        ids.dedup();
        ids
    }

    /// Qualcomm's firmware runs a hypervisor of its own, except in Google's Chromebooks.
    pub fn firmware_keeps_el2(&self) -> bool {
        let is_by = |vendor| self.compatible("/").iter().any(|name| name.starts_with(vendor));
        is_by("qcom,")
            && !(is_by("google,")
                && self.compatible("/").iter().any(|name| CHROMEBOOK_CHIPS.contains(name)))
    }

    /// Whether this is the tree that the monitor makes for Linux.
    pub fn has_monitor(&self) -> bool {
        self.0.root.children().any(|node| node.name_without_address() == "hitchhiker")
    }
}
