//! How Linux reaches the registers that it keeps: directly, or through the monitor.

use alloc::vec::Vec;

use hk_platform::setup::Guard;
use hk_platform::{Span, subtract};

/// Stage 2 deals in whole pages. So a page traps if it has anything `lost` or `held` in it, and the
/// monitor makes the accesses to what else is `kept` there.
///
/// Returns the pages to map and the guards. Nothing in `not_devices` is in either.
pub fn divide(
    kept: &[Span],
    lost: &[Span],
    held: &[Guard],
    not_devices: &[Span],
) -> (Vec<Span>, Vec<Guard>) {
    let trapped = lost.iter().chain(held.iter().map(|guard| &guard.span));
    let trapped = Vec::from_iter(trapped.map(|span| span.pages()));
    let mapped = subtract(subtract(kept.iter().map(|span| span.pages()), not_devices), &trapped);

    let shared = subtract(subtract(kept.iter().copied(), not_devices), &mapped);
    let open = subtract(shared.iter().copied(), lost);
    let blank = subtract(shared, &open).into_iter();
    let mut guards: Vec<Guard> =
        blank.map(|span| Guard { span, is_blank: 1, ..Guard::default() }).collect();
    for &span in &open {
        guards.push(Guard { span, ..Guard::default() });
        guards.extend(held.iter().filter(|guard| guard.span.overlaps(span)).map(|&guard| Guard {
            span: Span {
                start: guard.span.start.max(span.start),
                end: guard.span.end.min(span.end),
            },
            ..guard
        }));
    }
    (mapped, guards)
}
