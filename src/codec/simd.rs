//! The instruction set that kernels run on, chosen once at run time.

use std::sync::LazyLock;

use fearless_simd::Level;

/// The best level that this processor has. Pass it to `fearless_simd::dispatch!`.
#[inline]
pub(crate) fn level() -> Level {
    #[cfg(test)]
    if let Some(level) = FORCED.get() {
        return level;
    }
    static BEST: LazyLock<Level> = LazyLock::new(Level::new);
    *BEST
}

#[cfg(test)]
thread_local! {
    static FORCED: std::cell::Cell<Option<Level>> = const { std::cell::Cell::new(None) };
}

/// Runs `test` once for each level that this processor has, portable first, with [`level`]
/// returning that level on this thread.
#[cfg(test)]
pub(crate) fn on_every_level(mut test: impl FnMut()) {
    let best = Level::new();
    let mut levels = vec![Level::fallback()];
    #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
    {
        levels.extend(best.as_sse4_2().map(Level::Sse4_2));
        levels.extend(best.as_avx2().map(Level::Avx2));
    }
    levels.push(best);
    for level in levels {
        FORCED.set(Some(level));
        test();
    }
    FORCED.set(None);
}
