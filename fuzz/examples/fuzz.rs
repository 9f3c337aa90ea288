//! Feeds libFuzzer's inputs to the target that `FUZZ_TARGET` names. `make fuzz` runs it.
#![no_main]

use std::sync::LazyLock;

static TARGET: LazyLock<belay_fuzz::Target> = LazyLock::new(|| {
    // The crate's own hook would abort on a panic that Belay catches. One that escapes still does.
    std::panic::set_hook(Box::new(|panic| eprintln!("{panic}")));
    let wanted = std::env::var("FUZZ_TARGET").unwrap_or_default();
    belay_fuzz::TARGETS.iter().find(|(name, _)| *name == wanted).expect("no such FUZZ_TARGET").1
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| TARGET(bytes));
