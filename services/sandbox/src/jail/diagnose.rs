//! Suggests a fix when the kernel refuses a step of setting up the sandbox.

use std::fs::read_to_string;
use std::path::Path;

use procfs::KernelVersion;

pub fn with_fix(cause: &str) -> String {
    let is = |setting: &str, value: &str| {
        read_to_string(Path::new("/proc/sys").join(setting)).is_ok_and(|it| it.trim() == value)
    };
    let is_filtered =
        read_to_string("/proc/self/status").is_ok_and(|it| it.contains("Seccomp:\t2"));
    let is_contained =
        ["/.dockerenv", "/run/.containerenv"].iter().any(|it| Path::new(it).exists());
    let is_old = KernelVersion::current().is_ok_and(|it| it < KernelVersion::new(5, 14, 0));
    let fix = if is_old {
        "It needs Linux 5.14 or later"
    } else if is("user/max_user_namespaces", "0") {
        "User namespaces are turned off. Run `sysctl user.max_user_namespaces=10000`"
    } else if is("kernel/unprivileged_userns_clone", "0") {
        "User namespaces are for root only. Run `sysctl kernel.unprivileged_userns_clone=1`"
    } else if is_contained {
        "Start the container with `--security-opt seccomp=unconfined \
         --security-opt apparmor=unconfined --security-opt systempaths=unconfined`"
    } else if is("kernel/apparmor_restrict_unprivileged_userns", "1") {
        "AppArmor restricts user namespaces. Give the belay binary a profile that has `userns,`"
    } else if is_filtered {
        "A service manager may forbid it. Remove RestrictNamespaces and SystemCallFilter from the unit"
    } else {
        "It needs user namespaces, seccomp, and a /proc with nothing mounted over it"
    };
    format!("{cause}. {fix}; see docs/sandbox.md")
}
