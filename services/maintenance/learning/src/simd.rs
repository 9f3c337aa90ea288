//! Runs a loop with the widest vector instructions that this processor has.
//!
//! The binary is built for any processor of its kind, so each loop is compiled once for each set.

/// Without AVX, an x86 register holds four numbers. ARM's do too, but it has twice as many.
const PORTABLE_LANES: usize = if cfg!(target_arch = "aarch64") { 8 } else { 4 };
/// The processor's own prefetching stops at the end of each page of memory.
#[cfg(target_arch = "x86_64")]
const PREFETCH_BYTES: usize = 3072;

/// A loop for the compiler to vectorise.
pub(crate) trait Kernel {
    /// `LANES` is [`lanes`], and `IS_FUSED` says whether `mul_add` is one instruction. It must be
    /// `#[inline(always)]`, or it is compiled without the wider instructions.
    fn run<const LANES: usize, const IS_FUSED: bool>(self);
}

/// Returns how many `f32` a kernel should work on at once.
pub(crate) fn lanes() -> usize {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
        return if is_x86_feature_detected!("avx512f") { 16 } else { 8 };
    }
    PORTABLE_LANES
}

/// Asks for the memory some way after these numbers, which a loop will reach soon.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
#[allow(unsafe_code, reason = "the standard library has no portable prefetch")]
pub(crate) fn prefetch_ahead_of(numbers: &[f32]) {
    // SAFETY: every x86-64 has SSE, and a prefetch never faults, whatever its address.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(numbers.as_ptr().wrapping_byte_add(PREFETCH_BYTES).cast());
    }
}

#[allow(unsafe_code, reason = "only an unsafe call can reach code for another instruction set")]
pub(crate) fn run(kernel: impl Kernel) {
    match lanes() {
        // SAFETY: `lanes` gives 16 only if the processor has AVX-512F, AVX2 and FMA.
        #[cfg(target_arch = "x86_64")]
        16 => unsafe { with_avx512(kernel) },
        // SAFETY: on x86, `lanes` gives 8 only if the processor has AVX2 and FMA.
        #[cfg(target_arch = "x86_64")]
        8 => unsafe { with_avx2(kernel) },
        _ => kernel.run::<PORTABLE_LANES, { cfg!(target_arch = "aarch64") }>(),
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f,avx2,fma")]
fn with_avx512(kernel: impl Kernel) {
    kernel.run::<16, true>();
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,fma")]
fn with_avx2(kernel: impl Kernel) {
    kernel.run::<8, true>();
}
