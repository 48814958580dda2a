//! Safe wrappers for the system calls that `rustix` lacks. All of them may be called between `fork` and `exec`.

use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use libc::{c_char, c_long, c_short, c_uint};
use rustix::io::{Errno, Result};
use rustix::mount::MountAttrFlags;
use rustix::net::{AddressFamily, SocketType};
use rustix::process::{Pid, WaitOptions, waitpid};
use rustix::thread::UnshareFlags;

pub(super) fn detach_terminal(terminal: &OwnedFd) -> Result<()> {
    // SAFETY: The descriptor is open, and this request takes no argument.
    checked(unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCNOTTY) }).map(drop)
}

pub(crate) fn unshare(namespaces: UnshareFlags) -> Result<()> {
    // SAFETY: Only unsharing the table of descriptors can break other threads, and that flag is removed.
    unsafe { rustix::thread::unshare_unsafe(namespaces - UnshareFlags::FILES) }
}

/// Forks, and returns only in the child. The parent waits for it, and exits as a shell would report it.
pub(crate) fn continue_in_child() -> Result<()> {
    // SAFETY: This process was just forked, so it has one thread, and both copies go on making only system calls.
    let Some(child) = Pid::from_raw(checked(unsafe { libc::fork() })?) else { return Ok(()) };
    // SAFETY: The set is initialised before it is used. No descriptor is used after this, since this never returns.
    unsafe {
        // The handlers that it inherited must not run here.
        let mut all = std::mem::zeroed();
        libc::sigfillset(&raw mut all);
        libc::sigprocmask(libc::SIG_SETMASK, &raw const all, std::ptr::null_mut());
        // Our pipes and file locks must not stay open in a process that never calls `exec`.
        libc::syscall(libc::SYS_close_range, 0, c_uint::MAX, 0);
    }
    let code = match rustix::io::retry_on_intr(|| waitpid(Some(child), WaitOptions::empty())) {
        Ok(Some((_, status))) => {
            status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal))
        }
        _ => None,
    };
    // SAFETY: This ends the process without running destructors or exit handlers.
    unsafe { libc::_exit(code.unwrap_or(1)) }
}

pub(crate) fn start_loopback() -> Result<()> {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    // SAFETY: All zeros is a valid value of this C structure.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    request.ifr_name[0] = b'l' as c_char;
    request.ifr_name[1] = b'o' as c_char;
    request.ifr_ifru.ifru_flags = libc::IFF_UP as c_short;
    // SAFETY: The descriptor is open, and this request reads one `ifreq`.
    checked(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as libc::Ioctl, &raw const request) })
        .map(drop)
}

/// Adds these attributes to a mount, and if `is_recursive` to those below it.
pub(crate) fn set_mount_attributes(
    mount: BorrowedFd<'_>,
    attributes: MountAttrFlags,
    is_recursive: bool,
) -> Result<()> {
    let change =
        libc::mount_attr { attr_set: attributes.bits().into(), attr_clr: 0, propagation: 0, userns_fd: 0 };
    let flags = libc::AT_EMPTY_PATH | if is_recursive { libc::AT_RECURSIVE } else { 0 };
    // SAFETY: The descriptor is open, the path is a C string, and the size is that of the structure.
    let result = unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            mount.as_raw_fd(),
            c"".as_ptr(),
            flags,
            &raw const change,
            size_of_val(&change),
        )
    };
    checked(result).map(drop)
}

/// Marks every descriptor above stderr close-on-exec, since an inherited one could lead out of the sandbox.
pub(crate) fn close_other_files_on_exec() -> Result<()> {
    // SAFETY: This only sets a flag on descriptors, and closes none.
    checked(unsafe { libc::syscall(libc::SYS_close_range, 3, c_uint::MAX, libc::CLOSE_RANGE_CLOEXEC) })
        .map(drop)
}

fn checked<T: Copy + Into<c_long>>(result: T) -> Result<T> {
    if result.into() < 0 {
        return Err(Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO));
    }
    Ok(result)
}
