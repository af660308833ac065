//! The two items that every eBPF object needs: a licence and a panic handler.

/// The kernel allows tracing programs only under a licence that is compatible with the GPL.
#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier rejects any program that can reach this loop, so no loaded program can panic.
    loop {}
}
