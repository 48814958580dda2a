//! A seccomp filter for what Landlock does not cover: UDP, Unix sockets such as Docker's, and changes to a process's
//! mark.

use std::collections::BTreeMap;

use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};

use crate::BoxError;

/// On x86-64, each system call is also available with this bit set in its number.
const X32: i64 = 0x4000_0000;

/// Installs the filter for this thread and the processes that it starts.
pub(super) fn restrict(has_network: bool) -> Result<(), BoxError> {
    let is =
        |argument, value| SeccompCondition::new(argument, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, value);
    let is_not =
        |argument, value| SeccompCondition::new(argument, SeccompCmpArgLen::Dword, SeccompCmpOp::Ne, value);
    let locks = libc::RLIMIT_LOCKS as u64;
    let has_new_limit = SeccompCondition::new(2, SeccompCmpArgLen::Qword, SeccompCmpOp::Ne, 0)?;
    let networks = [libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK].map(|family| is_not(0, family as u64));
    let other_sockets = SeccompRule::new(networks.into_iter().collect::<Result<_, _>>()?)?;
    // A call with no rule is always refused.
    let refused = [
        (libc::SYS_socket, if has_network { vec![other_sockets] } else { Vec::new() }),
        (libc::SYS_io_uring_setup, Vec::new()),
        (libc::SYS_keyctl, Vec::new()),
        (libc::SYS_setrlimit, vec![SeccompRule::new(vec![is(0, locks)?])?]),
        (libc::SYS_prlimit64, vec![SeccompRule::new(vec![is(1, locks)?, has_new_limit])?]),
    ];
    let rules: BTreeMap<_, _> =
        refused.into_iter().flat_map(|(call, rules)| [(call | X32, rules.clone()), (call, rules)]).collect();
    let refusal = SeccompAction::Errno(libc::EPERM as u32);
    let filter =
        SeccompFilter::new(rules, SeccompAction::Allow, refusal, std::env::consts::ARCH.try_into()?)?;
    Ok(seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?)
}
