//! The committed traces and templates, and what the tools make of damaged ones.

use std::fs;

use hk_drivers::trace::{Event, Trace};
use hk_drivers::{RECORDED, blank, classes, compile, shipped, synthesize, template};

fn trace_text(name: &str) -> String {
    fs::read_to_string(format!("{}/traces/{name}.trace", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn trace(name: &str) -> Trace {
    Trace::parse(&trace_text(name)).unwrap()
}

fn refusal(trace: &Trace) -> String {
    format!("{:#}", synthesize(trace).unwrap_err())
}

#[test]
fn the_committed_traces_give_the_committed_templates() {
    assert_eq!(RECORDED.map(|(name, _)| name), classes::ALL.map(|class| class.name));
    for (name, text) in RECORDED {
        assert_eq!(trace(name).to_string(), trace_text(name));
        assert_eq!(synthesize(&trace(name)).unwrap(), text, "{name}");
        compile(text).unwrap();
    }
    shipped().into_iter().for_each(|(name, _)| drop(template(name).unwrap()));
}

#[test]
fn the_sector_goes_where_the_trace_has_it() {
    let mut trace = trace("nvme");
    for event in &mut trace.events {
        if let Event::Filled(entry) = event
            && entry.area.name == "sq"
        {
            entry.words.swap(10, 14);
        }
    }
    let sector_at = |offset: &str| format!("+ {offset} = sector[0..32]");
    assert!(RECORDED[0].1.contains(&sector_at("0x28")));
    let moved = synthesize(&trace).unwrap();
    assert!(moved.contains(&sector_at("0x38")) && !moved.contains(&sector_at("0x28")), "{moved}");
}

#[test]
fn a_constant_that_falls_inside_one_buffer_stays_a_constant() {
    // Moves the first sample's buffer over 0x7200, which is SDHCI's block size and DMA boundary.
    let text = trace_text("sdhci");
    let first = text.lines().find(|line| line.starts_with("sample")).unwrap();
    let buffer = first.rsplit(' ').next().unwrap();
    let moved = Trace::parse(&text.replace(buffer, "0x7000")).unwrap();
    assert_eq!(synthesize(&moved).unwrap(), RECORDED[2].1);
}

#[test]
fn a_word_that_nothing_explains_is_refused() {
    let mut trace = trace("nvme");
    for (event, noise) in trace.events.iter_mut().zip(1u32..) {
        if let Event::Filled(entry) = event
            && entry.area.name == "sq"
        {
            entry.words[15] = noise.wrapping_mul(0x9e37_79b9);
        }
    }
    assert!(refusal(&trace).contains("nothing explains"), "{}", refusal(&trace));
}

#[test]
fn a_trace_that_ends_early_is_refused() {
    let mut trace = trace("ahci");
    let samples = trace.events.iter().position(|event| matches!(event, Event::Sample(_))).unwrap();
    trace.events.truncate(samples + 100);
    assert!(refusal(&trace).contains("samples agree"));
    trace.events.truncate(10);
    assert!(refusal(&trace).contains("never sent command 0xec"));
}

#[test]
fn a_mistake_in_a_template_is_named_with_its_line() {
    let empty = blank(classes::ALL[0]).unwrap();
    compile(&empty).unwrap();
    for (step, cause) in [
        ("jump 0", "\"jump\" is not a step"),
        ("put reg24 0 = 0", "not a place"),
        ("put reg8 0 =", "ends too soon"),
        ("put reg8 0 = typo", "\"typo\" is not defined"),
        ("put reg8 0 = sector + bytes", "two variables"),
        ("put reg8 0 = sector[8..4]", "not a field"),
        ("put reg8 0 = 0 mask 1", "unexpected \"mask\""),
        ("pause 70000", "too large"),
        ("repeat reg8 0 = 0", "expected `back`"),
        ("program read", "too many"),
    ] {
        let error = format!("{:#}", compile(&format!("{empty}{step}")).unwrap_err());
        let line = empty.lines().count() + 1;
        assert!(error.starts_with(&format!("line {line}: ")) && error.contains(cause), "{error}");
    }
    assert!(compile("hitchhiker-template 2").is_err());
    assert!(
        compile("hitchhiker-template 1")
            .unwrap_err()
            .to_string()
            .contains("`initialise` is missing")
    );
}
