//! Blocks the system calls that would bypass the namespaces or the limits.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};

use nix::libc;
use seccompiler::SeccompCmpOp::{Eq, MaskedEq, Ne};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
    SeccompFilter, SeccompRule, sock_filter,
};

/// These calls fail with `ENOSYS`, the error that programs are best prepared for.
const ABSENT: [libc::c_long; 15] = [
    // Its flags are behind a pointer, where a filter cannot see them.
    libc::SYS_clone3,
    libc::SYS_setns,
    // Belay's session keyring is inherited.
    libc::SYS_add_key,
    libc::SYS_keyctl,
    libc::SYS_request_key,
    // io_uring makes system calls that the filter never sees.
    libc::SYS_io_uring_setup,
    // These allocate memory that counts against neither a process nor the disk.
    libc::SYS_memfd_create,
    libc::SYS_memfd_secret,
    libc::SYS_msgget,
    libc::SYS_semget,
    libc::SYS_shmget,
    // These are common ways to exploit the kernel, or to read its log.
    libc::SYS_bpf,
    libc::SYS_perf_event_open,
    libc::SYS_userfaultfd,
    libc::SYS_syslog,
];

pub fn apply() -> io::Result<()> {
    let unsupported = |cause: String| io::Error::new(ErrorKind::Unsupported, cause);
    for program in programs().map_err(|cause| unsupported(cause.to_string()))? {
        // This also sets no_new_privs.
        seccompiler::apply_filter(&program).map_err(|cause| unsupported(cause.to_string()))?;
    }
    Ok(())
}

fn programs() -> Result<[BpfProgram; 3], BackendError> {
    let when = |tests: &[(u8, SeccompCmpOp, libc::c_int)]| {
        let conditions = tests.iter().map(|(argument, test, value)| {
            SeccompCondition::new(*argument, SeccompCmpArgLen::Dword, test.clone(), *value as u64)
        });
        SeccompRule::new(conditions.collect::<Result<_, _>>()?)
    };
    // In a user namespace of its own, the command could mount a disk without a limit.
    let new_user = when(&[(0, MaskedEq(libc::CLONE_NEWUSER as u64), libc::CLONE_NEWUSER)])?;
    // A network namespace isolates neither vsock nor a unix socket in a mounted folder.
    let other_family =
        when(&[(0, Ne, libc::AF_INET), (0, Ne, libc::AF_INET6), (0, Ne, libc::AF_NETLINK)])?;
    let other_netlink = when(&[(0, Eq, libc::AF_NETLINK), (2, Ne, libc::NETLINK_ROUTE)])?;
    // Either half of a pair of datagram sockets can be pointed at a path.
    let pair_of = |kind| when(&[(1, MaskedEq(0xf), kind)]);
    let other_pairs = vec![
        when(&[(0, Ne, libc::AF_UNIX)])?,
        pair_of(libc::SOCK_DGRAM)?,
        pair_of(libc::SOCK_RAW)?,
    ];
    let forbidden = BTreeMap::from([
        (libc::SYS_clone, vec![new_user.clone()]),
        (libc::SYS_unshare, vec![new_user]),
        (libc::SYS_socket, vec![other_family, other_netlink]),
        (libc::SYS_socketpair, other_pairs),
    ]);
    let absent = ABSENT.into_iter().map(|call| (call, Vec::new())).collect();

    // A call of another architecture, such as a 32-bit one, ends the process.
    let failing = |calls, error: libc::c_int| {
        let error = SeccompAction::Errno(error as u32);
        let architecture = std::env::consts::ARCH;
        SeccompFilter::new(calls, SeccompAction::Allow, error, architecture.try_into()?)?.try_into()
    };
    Ok([failing(forbidden, libc::EPERM)?, failing(absent, libc::ENOSYS)?, without_x32()])
}

/// On x86-64 every call has a second number, with this bit set, which passes for the same architecture.
fn without_x32() -> BpfProgram {
    const X32_BIT: u32 = 0x4000_0000;
    let step = |code: u32, k, jf| sock_filter { code: code as u16, jt: 0, jf, k };
    vec![
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JGE | libc::BPF_K, X32_BIT, 1),
        step(libc::BPF_RET | libc::BPF_K, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32, 0),
        step(libc::BPF_RET | libc::BPF_K, libc::SECCOMP_RET_ALLOW, 0),
    ]
}
