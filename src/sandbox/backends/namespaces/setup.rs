//! The system calls that turn a forked process into a sandbox.
//!
//! [`Setup::new`] prepares every string before the fork. The steps run between `fork` and `exec` in a copy of a process
//! that had other threads, so they must not allocate, take a lock or panic.

use std::ffi::{CStr, CString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{
    CWD, FileType, Mode, OFlags, ResolveFlags, fstat, mkdir, mkdirat, open, openat, openat2, symlinkat,
};
use rustix::io::{Errno, Result};
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, MountFlags, MountPropagationFlags, MoveMountFlags,
    OpenTreeFlags, UnmountFlags, fsconfig_create, fsconfig_set_string, fsmount, fsopen, mount, mount_change,
    move_mount, open_tree, unmount,
};
use rustix::process::{
    DumpableBehavior, Signal, chdir, getegid, geteuid, pivot_root, set_dumpable_behavior,
    set_parent_process_death_signal, setsid,
};
use rustix::thread::{
    CapabilitySet, CapabilitySets, UnshareFlags, move_into_link_name_space,
    remove_capability_from_bounding_set, set_capabilities, set_no_new_privs,
};

use crate::sandbox::backends::mounts::Mount;
use crate::sandbox::backends::pre_exec::syscalls;
use crate::sandbox::worktree::overlays::{Layers, Overlays};

/// While the mounts are made, the root is a tmpfs that contains both the host's root and the command's.
const OLD_ROOT: &str = "/old";
const NEW_ROOT: &str = "/new";

const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
    ("ptmx", "pts/ptmx"),
];
/// Root may write to these without any capability, and they act on the whole machine.
const KERNEL_SETTINGS: [&str; 8] = ["sys", "sysrq-trigger", "irq", "bus", "fs", "acpi", "scsi", "asound"];

const WRITABLE: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NOSUID.union(MountAttrFlags::MOUNT_ATTR_NODEV);
const READ_ONLY: MountAttrFlags = WRITABLE.union(MountAttrFlags::MOUNT_ATTR_RDONLY);
/// A device on a read-only mount can be written to, but its mode cannot be changed.
const DEVICE: MountAttrFlags = READ_ONLY.difference(MountAttrFlags::MOUNT_ATTR_NODEV);

/// A child that fails can only return an error number, so the step's number is sent in its upper bits.
const ERRNO_BITS: u32 = 12;

pub(crate) struct Setup(Vec<Step>);

/// The network namespace that a command runs in.
pub(super) enum NetworkMode {
    Host,
    /// A loopback for this command alone.
    Private,
    Shared(Arc<SharedLoopback>),
}

/// A network namespace with only a loopback, and the user namespace that owns it.
pub(super) struct SharedLoopback {
    pub(super) user: File,
    pub(super) network: File,
    /// The overlays in whose user namespace it was made.
    pub(super) _overlays: Option<Arc<Overlays>>,
}

enum Step {
    JoinOverlays(Arc<Overlays>),
    Overlay { lower: CString, dir: CString },
    Join(Arc<SharedLoopback>),
    Unshare(UnshareFlags),
    MapIds { users: String, groups: String },
    ForbidUserNamespaces,
    BecomeInit,
    StartLoopback,
    Stage,
    Bind { source: CString, target: Target, attributes: MountAttrFlags },
    Mask { source: CString, target: Target },
    FileSystem { kind: &'static CStr, options: Options, target: Target, attributes: MountAttrFlags },
    Link { link: Target, leads_to: CString },
    Seal(Target),
    SwitchRoot,
    DropPrivileges,
}

type Options = &'static [(&'static CStr, &'static CStr)];

/// A path in the command's root. It is reached one name at a time, so that no link can lead a mount elsewhere.
struct Target {
    path: PathBuf,
    dirs: Vec<CString>,
    name: CString,
}

/// What to create if a target is missing.
#[derive(Clone, Copy)]
enum Make {
    Nothing,
    Dir,
    File,
}

impl Setup {
    /// Makes the namespaces of a [`SharedLoopback`], and nothing else.
    pub(super) fn for_shared_loopback() -> Self {
        Self(vec![
            Step::Unshare(UnshareFlags::NEWUSER | UnshareFlags::NEWNET),
            Step::map_ids(),
            Step::StartLoopback,
        ])
    }

    /// Mounts these overlays in namespaces of their own, and changes nothing else.
    pub(super) fn for_overlays(overlays: &[Layers]) -> io::Result<Self> {
        let mut steps = vec![Step::Unshare(UnshareFlags::NEWUSER | UnshareFlags::NEWNS), Step::map_ids()];
        for Layers { lower, dir } in overlays {
            steps.push(Step::Overlay { lower: c_path(lower)?, dir: c_path(dir)? });
        }
        Ok(Self(steps))
    }

    /// Starts from the namespaces that hold these overlays, if there are any.
    pub(super) fn within(self, overlays: Option<Arc<Overlays>>) -> Self {
        Self(overlays.map(Step::JoinOverlays).into_iter().chain(self.0).collect())
    }

    pub(super) fn new(mounts: &[Mount], network: NetworkMode) -> io::Result<Self> {
        let mut namespaces = UnshareFlags::NEWUSER
            | UnshareFlags::NEWNS
            | UnshareFlags::NEWPID
            | UnshareFlags::NEWIPC
            | UnshareFlags::NEWUTS
            | UnshareFlags::NEWCGROUP;
        let is_private = matches!(network, NetworkMode::Private);
        namespaces.set(UnshareFlags::NEWNET, is_private);
        let mut setup = Self(Vec::new());
        if let NetworkMode::Shared(loopback) = network {
            setup.0.push(Step::Join(loopback));
        }
        setup.0.extend([Step::Unshare(namespaces), Step::map_ids(), Step::BecomeInit]);
        if is_private {
            setup.0.push(Step::StartLoopback);
        }
        setup.0.push(Step::Stage);
        setup.add_tmpfs(Path::new("/"))?;
        for mount in mounts {
            setup.add(mount)?;
        }
        setup.0.extend([Step::SwitchRoot, Step::DropPrivileges]);
        Ok(setup)
    }

    fn add(&mut self, mount: &Mount) -> io::Result<()> {
        let step = match mount {
            Mount::Bind { source, target, is_writable } => Step::Bind {
                source: below(OLD_ROOT, source)?,
                target: Target::new(target)?,
                attributes: if *is_writable { WRITABLE } else { READ_ONLY },
            },
            Mount::Mask { source, target } => {
                Step::Mask { source: below(OLD_ROOT, source)?, target: Target::new(target)? }
            }
            Mount::Locked(path) => Step::FileSystem {
                kind: c"tmpfs",
                options: &[(c"mode", c"0")],
                target: Target::new(path)?,
                attributes: READ_ONLY,
            },
            Mount::Link { link, leads_to } => {
                Step::Link { link: Target::new(link)?, leads_to: c_path(leads_to)? }
            }
            Mount::Seal(path) => Step::Seal(Target::new(path)?),
            Mount::Empty(path) => return self.add_tmpfs(path),
            Mount::Proc => return self.add_proc(),
            Mount::Dev => return self.add_dev(),
        };
        self.0.push(step);
        Ok(())
    }

    fn add_tmpfs(&mut self, path: &Path) -> io::Result<()> {
        let target = Target::new(path)?;
        self.0.push(Step::FileSystem {
            kind: c"tmpfs",
            options: &[(c"mode", c"755")],
            target,
            attributes: WRITABLE,
        });
        Ok(())
    }

    fn add_proc(&mut self) -> io::Result<()> {
        let proc = Path::new("/proc");
        let attributes = WRITABLE | MountAttrFlags::MOUNT_ATTR_NOEXEC;
        self.0.push(Step::FileSystem { kind: c"proc", options: &[], target: Target::new(proc)?, attributes });
        self.0.push(Step::ForbidUserNamespaces);
        for path in KERNEL_SETTINGS.map(|name| proc.join(name)) {
            self.0.push(Step::Mask { source: below(NEW_ROOT, &path)?, target: Target::new(&path)? });
        }
        Ok(())
    }

    fn add_dev(&mut self) -> io::Result<()> {
        let dev = Path::new("/dev");
        self.add_tmpfs(dev)?;
        self.add_tmpfs(&dev.join("shm"))?;
        for path in DEVICES.map(|name| dev.join(name)) {
            let source = below(OLD_ROOT, &path)?;
            self.0.push(Step::Bind { source, target: Target::new(&path)?, attributes: DEVICE });
        }
        for (name, leads_to) in DEVICE_LINKS {
            self.add(&Mount::Link { link: dev.join(name), leads_to: leads_to.into() })?;
        }
        self.0.push(Step::FileSystem {
            kind: c"devpts",
            options: &[(c"mode", c"620"), (c"ptmxmode", c"666")],
            target: Target::new(&dev.join("pts"))?,
            attributes: MountAttrFlags::MOUNT_ATTR_NOSUID | MountAttrFlags::MOUNT_ATTR_NOEXEC,
        });
        Ok(())
    }

    /// Call this only between `fork` and `exec`. It returns in a new process, the first of the PID namespace.
    pub(crate) fn run(&self) -> io::Result<()> {
        for (number, step) in (1..).zip(&self.0) {
            step.run()
                .map_err(|errno| io::Error::from_raw_os_error(number << ERRNO_BITS | errno.raw_os_error()))?;
        }
        Ok(())
    }

    /// Describes a spawn error, naming the step that failed.
    pub(super) fn explain(&self, error: &io::Error) -> String {
        let code = error.raw_os_error().unwrap_or_default();
        match (1..).zip(&self.0).find(|(number, _)| *number == code >> ERRNO_BITS) {
            Some((_, step)) => {
                let cause = io::Error::from_raw_os_error(code & ((1 << ERRNO_BITS) - 1));
                format!("it could not {}: {cause}", step.purpose())
            }
            None => error.to_string(),
        }
    }
}

impl Step {
    fn map_ids() -> Self {
        let as_itself = |id: u32| format!("{id} {id} 1");
        Self::MapIds { users: as_itself(geteuid().as_raw()), groups: as_itself(getegid().as_raw()) }
    }

    fn run(&self) -> Result<()> {
        match self {
            Self::JoinOverlays(overlays) => {
                move_into_link_name_space(overlays.mounted.user.as_fd(), None)?;
                move_into_link_name_space(overlays.mounted.mounts.as_fd(), None)
            }
            Self::Overlay { lower, dir } => overlay(lower, dir),
            Self::Join(loopback) => {
                move_into_link_name_space(loopback.user.as_fd(), None)?;
                move_into_link_name_space(loopback.network.as_fd(), None)
            }
            Self::Unshare(namespaces) => syscalls::unshare(*namespaces),
            Self::MapIds { users, groups } => map_ids(users, groups),
            Self::ForbidUserNamespaces => write(c"/new/proc/sys/user/max_user_namespaces", "0"),
            Self::BecomeInit => become_init(),
            Self::StartLoopback => syscalls::start_loopback(),
            Self::Stage => stage(),
            Self::Bind { source, target, attributes } => unless_gone(bind(source, target, *attributes)),
            Self::Mask { source, target } => match target.open(Make::Nothing) {
                Err(Errno::NOENT) => Ok(()),
                target => attach(&copy_tree(source, READ_ONLY)?, &target?),
            },
            Self::FileSystem { kind, options, target, attributes } => {
                attach(&new_file_system(kind, options, *attributes)?, &target.open(Make::Dir)?)
            }
            Self::Link { link, leads_to } => {
                symlinkat(leads_to.as_c_str(), link.parent(Make::Dir)?, link.name.as_c_str())
            }
            Self::Seal(target) => {
                syscalls::set_mount_attributes(target.open(Make::Nothing)?.as_fd(), READ_ONLY, false)
            }
            Self::SwitchRoot => switch_root(),
            Self::DropPrivileges => drop_privileges(),
        }
    }

    fn purpose(&self) -> String {
        match self {
            Self::JoinOverlays(_) => "join the namespace of its worktree's overlays".into(),
            Self::Overlay { lower, .. } => format!("mount an overlay of {}", lower.to_string_lossy()),
            Self::Join(_) => "join its session's network namespace".into(),
            Self::Unshare(_) => "make a user namespace".into(),
            Self::MapIds { .. } => "map the user into a user namespace".into(),
            Self::ForbidUserNamespaces => "forbid further user namespaces".into(),
            Self::BecomeInit => "start a process in a PID namespace".into(),
            Self::StartLoopback => "start a loopback interface in a user namespace".into(),
            Self::Stage | Self::SwitchRoot => "change the root directory in a user namespace".into(),
            Self::Bind { target, .. }
            | Self::Mask { target, .. }
            | Self::FileSystem { target, .. }
            | Self::Link { link: target, .. }
            | Self::Seal(target) => format!("mount {}", target.path.display()),
            Self::DropPrivileges => "drop its privileges".into(),
        }
    }
}

impl Target {
    fn new(path: &Path) -> io::Result<Self> {
        let names = Path::new(NEW_ROOT).iter().skip(1).chain(path.iter().skip(1));
        let mut dirs = names.map(|name| c_path(name.as_ref())).collect::<io::Result<Vec<_>>>()?;
        let name = dirs.pop().unwrap_or_default();
        Ok(Self { path: path.into(), dirs, name })
    }

    fn parent(&self, make: Make) -> Result<OwnedFd> {
        let mut dir = open(c"/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        for name in &self.dirs {
            dir = open_in(&dir, name, make)?;
        }
        Ok(dir)
    }

    fn open(&self, make: Make) -> Result<OwnedFd> {
        let on_the_way = if matches!(make, Make::Nothing) { Make::Nothing } else { Make::Dir };
        open_in(&self.parent(on_the_way)?, &self.name, make)
    }
}

fn open_in(dir: &OwnedFd, name: &CStr, make: Make) -> Result<OwnedFd> {
    let open =
        || openat2(dir, name, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS);
    let made = match (open(), make) {
        (Err(Errno::NOENT), Make::Dir) => mkdirat(dir, name, Mode::from_raw_mode(0o755)),
        (Err(Errno::NOENT), Make::File) => {
            openat(dir, name, OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC, Mode::RUSR).map(drop)
        }
        (opened, _) => return opened,
    };
    match made {
        // Another command of the session may have made it in their shared `/tmp`.
        Ok(()) | Err(Errno::EXIST) => open(),
        Err(errno) => Err(errno),
    }
}

fn map_ids(users: &str, groups: &str) -> Result<()> {
    // The files below belong to root unless the process is dumpable.
    set_dumpable_behavior(DumpableBehavior::Dumpable)?;
    write(c"/proc/self/setgroups", "deny")?;
    write(c"/proc/self/uid_map", users)?;
    write(c"/proc/self/gid_map", groups)?;
    // This process holds a copy of the parent's memory, including API keys, so it must not stay dumpable.
    set_dumpable_behavior(DumpableBehavior::NotDumpable)
}

/// Forks the init process, whose death makes the kernel kill the whole PID namespace. Its parent stays in the
/// watchdog's process group, and init dies with that parent. Init leaves the group only after that has been arranged.
fn become_init() -> Result<()> {
    syscalls::continue_in_child()?;
    set_parent_process_death_signal(Some(Signal::KILL))?;
    // A new session has no controlling terminal.
    setsid().map(drop)
}

fn stage() -> Result<()> {
    mount_change(c"/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
    // Any directory that exists will do, since the next call moves this mount away again.
    mount(c"tmpfs", c"/dev", c"tmpfs", MountFlags::NOSUID | MountFlags::NODEV, None)?;
    mkdir(c"/dev/old", Mode::RWXU)?;
    mkdir(c"/dev/new", Mode::RWXU)?;
    pivot_root(c"/dev", c"/dev/old")?;
    chdir(c"/")
}

fn switch_root() -> Result<()> {
    chdir(c"/new")?;
    // This leaves the old root mounted on top of the new one, as pivot_root(2) describes.
    pivot_root(c".", c".")?;
    unmount(c".", UnmountFlags::DETACH)?;
    chdir(c"/")
}

fn drop_privileges() -> Result<()> {
    // Without this, root would get its capabilities back at `exec`.
    for number in 0..u64::BITS {
        match remove_capability_from_bounding_set(CapabilitySet::from_bits_retain(1 << number)) {
            // The kernel knows no more capabilities.
            Err(Errno::INVAL) => break,
            removed => removed?,
        }
    }
    let none = CapabilitySet::empty();
    set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
    set_no_new_privs(true)?;
    syscalls::close_other_files_on_exec()
}

fn bind(source: &CStr, target: &Target, attributes: MountAttrFlags) -> Result<()> {
    let tree = copy_tree(source, attributes)?;
    let is_dir = FileType::from_raw_mode(fstat(&tree)?.st_mode) == FileType::Directory;
    attach(&tree, &target.open(if is_dir { Make::Dir } else { Make::File })?)
}

/// The lower directory is first mounted beside the other layers. So no link leads to it, and the options need no escapes.
fn overlay(lower: &CStr, dir: &CStr) -> Result<()> {
    chdir(dir)?;
    attach(&copy_tree(lower, READ_ONLY)?, &open(c"lower", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?)?;
    let options = c"lowerdir=lower,upperdir=upper,workdir=work,userxattr,index=off";
    mount(c"overlay", c"merged", c"overlay", MountFlags::NOSUID | MountFlags::NODEV, Some(options))
}

/// Ignores a source that was removed after the plan was made.
fn unless_gone(mounted: Result<()>) -> Result<()> {
    if mounted == Err(Errno::NOENT) { Ok(()) } else { mounted }
}

/// Clones the mount tree at `source`. Every source was resolved, so a link in its path was put there by a command, and
/// is refused.
fn copy_tree(source: &CStr, attributes: MountAttrFlags) -> Result<OwnedFd> {
    let source =
        openat2(CWD, source, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS)?;
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH
        | OpenTreeFlags::AT_RECURSIVE;
    let tree = open_tree(source, c"", flags)?;
    syscalls::set_mount_attributes(tree.as_fd(), attributes, true)?;
    Ok(tree)
}

fn new_file_system(kind: &CStr, options: Options, attributes: MountAttrFlags) -> Result<OwnedFd> {
    let context = fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    for (name, value) in options {
        fsconfig_set_string(&context, *name, *value)?;
    }
    fsconfig_create(&context)?;
    fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, attributes)
}

fn attach(tree: &OwnedFd, target: &OwnedFd) -> Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    move_mount(tree, c"", target, c"", flags)
}

fn write(path: &CStr, text: &str) -> Result<()> {
    rustix::io::write(open(path, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?, text.as_bytes()).map(drop)
}

fn below(root: &str, path: &Path) -> io::Result<CString> {
    c_path(&Path::new(root).join(path.strip_prefix("/").unwrap_or(path)))
}

fn c_path(path: &Path) -> io::Result<CString> {
    Ok(CString::new(path.as_os_str().as_bytes())?)
}
