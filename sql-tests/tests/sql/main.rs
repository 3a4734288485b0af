//! Every test that needs DataFusion. They are one binary because each binary takes long to link.

mod random;
mod reference;
mod resident;
mod search;
mod slt;
mod statements;

/// The seeds of a randomized test: `SUPERFILE_SEEDS` of them if that is set, from `SUPERFILE_FIRST_SEED`.
fn seeds(by_default: u64) -> std::ops::Range<u64> {
    let number = |name, default| std::env::var(name).map_or(default, |text| text.parse().expect(name));
    let first = number("SUPERFILE_FIRST_SEED", 0);
    first..first + number("SUPERFILE_SEEDS", by_default)
}
