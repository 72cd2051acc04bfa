//! Preloaded into the real `decant` binary by tests, so that the product needs no hooks of its own.
//!
//! `KILL_AT_STEP=N` kills it just before or just after a sync: steps 0 and 1 are around the first.
//! A transaction that writes to PostgreSQL counts as a sync too, and so does a statement that writes to ClickHouse.
//! `DISK_FULL_AFTER=N` fails each write to a file once N bytes have been written.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicU64, Ordering};

fn reaches(variable: &str, counter: &AtomicU64, amount: u64) -> bool {
    let limit = std::env::var(variable).ok().and_then(|limit| limit.parse().ok());
    limit.is_some_and(|limit: u64| counter.fetch_add(amount, Ordering::SeqCst) >= limit)
}

fn is_full(length: usize) -> bool {
    static WRITTEN: AtomicU64 = AtomicU64::new(0);
    let is_full = reaches("DISK_FULL_AFTER", &WRITTEN, length as u64);
    if is_full {
        // SAFETY: errno is this thread's.
        unsafe { *libc::__errno_location() = libc::ENOSPC };
    }
    is_full
}

fn step() {
    static STEPS: AtomicU64 = AtomicU64::new(0);
    if reaches("KILL_AT_STEP", &STEPS, 1) {
        // SAFETY: the call takes no memory.
        unsafe { libc::raise(libc::SIGKILL) };
    }
}

/// Stands in for the C library's.
#[unsafe(no_mangle)]
pub extern "C" fn fsync(file: c_int) -> c_int {
    step();
    // SAFETY: the call takes no memory.
    let result = unsafe { libc::syscall(libc::SYS_fsync, file) };
    step();
    result as c_int
}

/// Stands in for the C library's.
#[unsafe(no_mangle)]
pub extern "C" fn fdatasync(file: c_int) -> c_int {
    fsync(file)
}

/// Stands in for the C library's.
///
/// # Safety
/// `bytes` must be readable for `length`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pwrite(file: c_int, bytes: *const c_void, length: usize, offset: i64) -> isize {
    if is_full(length) {
        return -1;
    }
    // SAFETY: the caller vouches for the bytes.
    unsafe { libc::syscall(libc::SYS_pwrite64, file, bytes, length, offset) as isize }
}

/// Stands in for the C library's.
///
/// # Safety
/// `bytes` must be readable for `length`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn write(file: c_int, bytes: *const c_void, length: usize) -> isize {
    // What is shorter is a message or a thread's wake-up.
    let is_data = file > libc::STDERR_FILENO && length > 1000;
    if is_data && is_full(length) {
        return -1;
    }
    // SAFETY: the caller vouches for the bytes.
    unsafe { libc::syscall(libc::SYS_write, file, bytes, length) as isize }
}

/// Stands in for the C library's.
///
/// # Safety
/// `bytes` must be readable for `length`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn send(socket: c_int, bytes: *const c_void, length: usize, flags: c_int) -> isize {
    thread_local!(static HAS_WRITTEN: Cell<bool> = const { Cell::new(false) });
    // SAFETY: the caller vouches for the bytes.
    let start = String::from_utf8_lossy(unsafe { std::slice::from_raw_parts(bytes.cast(), length.min(200)) });
    HAS_WRITTEN
        .set(HAS_WRITTEN.get() || ["INSERT INTO", "CREATE ", "DELETE FROM"].iter().any(|verb| start.contains(verb)));
    // A message to PostgreSQL begins with its type and length.
    let writes_to_clickhouse =
        ["ALTER ", "DELETE ", "DROP ", "EXCHANGE ", "INSERT "].iter().any(|verb| start.starts_with(verb));
    let commits = writes_to_clickhouse || start.contains("COMMIT\0") && HAS_WRITTEN.replace(false);
    if commits {
        step();
    }
    // SAFETY: the caller vouches for the bytes.
    let sent = unsafe { libc::syscall(libc::SYS_sendto, socket, bytes, length, flags, 0, 0) };
    if commits {
        // The commit lands, and its reply is never read.
        let mut reply = libc::pollfd { fd: socket, events: libc::POLLIN, revents: 0 };
        // SAFETY: it is given one entry, which outlives the call.
        unsafe { libc::poll(&mut reply, 1, -1) };
        step();
    }
    sent as isize
}
