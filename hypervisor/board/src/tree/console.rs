//! The console's node.

use dtoolkit::model::DeviceTree;
use hk_platform::setup::{Console, UartKind};

use super::node::{self, Node};

/// The UARTs with registers of 32 bits, and where in `reg` the first that the monitor counts lies.
const WORD_WIDE: &[(UartKind, u64, &[&str])] = &[
    (UartKind::Pl011, 0, &["arm,pl011", "arm,sbsa-uart"]),
    (
        UartKind::Ns16550,
        0,
        &["brcm,bcm2835-aux-uart", "brcm,bcm7271-uart", "mediatek,mt6577-uart", "ti,am654-uart"],
    ),
    (UartKind::Ns16550, 0, &["nvidia,tegra20-uart"]),
    (UartKind::Imx, 0, &["fsl,imx6q-uart"]),
    (UartKind::Lpuart, 0, &["fsl,ls1028a-lpuart"]),
    (UartKind::Lpuart, 0x10, &["fsl,imx7ulp-lpuart", "fsl,imx8qxp-lpuart", "fsl,imx8ulp-lpuart"]),
    (UartKind::Cadence, 0, &["cdns,uart-r1p8", "cdns,uart-r1p12"]),
    (
        UartKind::Meson,
        0,
        &["amlogic,meson-gx-uart", "amlogic,meson-s4-uart", "amlogic,meson-a1-uart"],
    ),
    (UartKind::Armada3700, 0, &["marvell,armada-3700-uart"]),
];

/// These say themselves how their registers are spaced.
const UART_16550: &[&str] = &["ns16550", "ns16550a", "snps,dw-apb-uart"];

pub fn read(tree: &DeviceTree, nodes: &[Node<'_>]) -> Option<Console> {
    let path = path(tree)?;
    let node = nodes.iter().find(|node| node.path == path)?;
    let base = node.registers.first()?.start;
    if let Some(&(kind, offset, _)) = WORD_WIDE.iter().find(|(.., names)| node.is_compatible(names))
    {
        let base = base.checked_add(offset)?;
        return Some(Console { base, kind: kind as u32, stride: 4, width: 4 });
    }
    node.is_compatible(UART_16550).then(|| Console {
        base,
        kind: UartKind::Ns16550 as u32,
        stride: 1 << node::cell(node.raw, "reg-shift").unwrap_or(0).min(4),
        width: if node::cell(node.raw, "reg-io-width") == Some(4) { 4 } else { 1 },
    })
}

fn path(tree: &DeviceTree) -> Option<&str> {
    let chosen = tree.find_node("/chosen");
    let named = chosen.and_then(|chosen| node::strings(chosen, "stdout-path").next());
    match named.unwrap_or("serial0").split(':').next()? {
        path if path.starts_with('/') => Some(path),
        alias => node::strings(tree.find_node("/aliases")?, alias).next(),
    }
}
