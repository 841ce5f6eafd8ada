//! The way into an enclave.
//!
//! Fortanix's runner enters through the kernel's `__vdso_sgx_enter_enclave`, for which the kernel
//! swallows ENCLU's fault. So this crate defines that symbol itself, and forwards it to the
//! kernel's or to the simulator's.

use std::arch::naked_asm;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Result, ensure};

/// The function that enters enclaves in this process, or zero.
static ENTER: AtomicUsize = AtomicUsize::new(0);

/// Fortanix's reference to the symbol is weak, which would not keep it in the program.
#[used]
static KEEP: unsafe extern "C" fn() = __vdso_sgx_enter_enclave;

/// Makes this process enter enclaves through the kernel, as it must on SGX hardware.
pub fn use_hardware_entry() -> Result<()> {
    // SAFETY: the names are C strings, and `RTLD_NOLOAD` runs no code.
    let function = unsafe {
        let vdso = libc::dlopen(
            c"linux-vdso.so.1".as_ptr(),
            libc::RTLD_LAZY | libc::RTLD_NOLOAD,
        );
        if vdso.is_null() {
            vdso
        } else {
            libc::dlsym(vdso, c"__vdso_sgx_enter_enclave".as_ptr())
        }
    };
    ensure!(
        !function.is_null(),
        "this kernel cannot enter enclaves: it must be Linux 5.11 or later, with SGX built in"
    );
    ENTER.store(function as usize, Ordering::SeqCst);
    Ok(())
}

pub(crate) fn use_simulated_entry() {
    ENTER.store(simulated_entry as *const () as usize, Ordering::SeqCst);
}

/// The code that holds the simulator's EENTER.
pub(crate) fn simulated_entry_code() -> std::ops::Range<usize> {
    const LENGTH: usize = 32;
    let start = simulated_entry as *const () as usize;
    start..start + LENGTH
}

#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn __vdso_sgx_enter_enclave() {
    naked_asm!(
        "mov rax, [rip + {enter}]",
        "test rax, rax",
        "jz 2f",
        "jmp rax",
        "2: mov eax, -{unsupported}",
        "ret",
        enter = sym ENTER,
        unsupported = const libc::ENOSYS,
    )
}

/// Takes the kernel's arguments: the enclave's in registers, and a `struct sgx_enclave_run` on the
/// stack.
#[unsafe(naked)]
unsafe extern "C" fn simulated_entry() {
    naked_asm!(
        "push rbp",
        "mov rbp, rsp",
        "push rbx",
        "mov rbx, [rbp + 16]",
        "mov rbx, [rbx]", // run.tcs
        "mov eax, ecx",
        "enclu",
        "mov rbx, [rbp + 16]",
        "mov [rbx + 8], eax", // run.function
        "xor eax, eax",
        "mov rbx, [rbp - 8]",
        "leave",
        "ret",
    )
}
