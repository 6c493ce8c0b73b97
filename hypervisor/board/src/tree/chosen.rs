//! What the boot loader hands over in `/chosen`.

use alloc::string::String;
use alloc::vec::Vec;

use dtoolkit::Node as _;
use dtoolkit::model::{DeviceTree, DeviceTreeNode};
use hk_abi::image::{LOCKED_LOADER_PROPERTY, TRIAL_PROPERTY};

use super::node;
use crate::Span;

/// Linux is loaded as data, and named by the multiboot nodes that Xen uses too.
#[derive(Clone, Debug, Default)]
pub struct Chosen {
    pub kernel: Option<Span>,
    pub initramfs: Option<Span>,
    pub command_line: String,
    pub console: Option<String>,
    pub rng_seed: Vec<u8>,
    pub kaslr_seed: Vec<u8>,
    pub locked_loader: bool,
    /// Whether a reset would bring back an older image.
    pub on_trial: bool,
}

impl Chosen {
    /// Takes the node out of the tree. What is left is the same at every boot.
    pub fn take(tree: &mut DeviceTree) -> Self {
        // The secure world's has seeds too, which are neither Linux's nor the same twice.
        tree.root.remove_child("secure-chosen");
        let Some(chosen) = tree.root.remove_child("chosen") else { return Self::default() };
        let chosen = &chosen;
        let module = |kind: &str| {
            let is_kind = |raw| node::strings(raw, "compatible").any(|name| name == kind);
            <&DeviceTreeNode>::children(&chosen).find(|&raw| is_kind(raw))
        };
        let text = |raw, name| node::strings(raw, name).next().map(String::from);
        let kernel = module("multiboot,kernel");
        Self {
            kernel: kernel.and_then(span),
            initramfs: module("multiboot,ramdisk").and_then(span),
            command_line: (kernel.and_then(|raw| text(raw, "bootargs")))
                .or_else(|| text(chosen, "bootargs"))
                .unwrap_or_default(),
            console: text(chosen, "stdout-path"),
            rng_seed: node::bytes(chosen, "rng-seed").unwrap_or_default().to_vec(),
            kaslr_seed: node::bytes(chosen, "kaslr-seed").unwrap_or_default().to_vec(),
            locked_loader: node::bytes(chosen, LOCKED_LOADER_PROPERTY).is_some(),
            on_trial: node::bytes(chosen, TRIAL_PROPERTY).is_some(),
        }
    }
}

/// Loaders disagree on whose cell counts apply here, but all give the two halves equal room.
fn span(module: &DeviceTreeNode) -> Option<Span> {
    let reg = node::bytes(module, "reg")?;
    let (start, len) = reg.split_at(reg.len() / 2);
    Some(Span::new(node::number(start), node::number(len))).filter(|span| !span.is_empty())
}
