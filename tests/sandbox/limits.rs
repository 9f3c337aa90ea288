//! Each limit holds, and is named. Every load here ends by itself if its limit fails.

use serde_json::{Value, json};

use super::{Bench, printed, text};

as_both_users!(
    memory_is_summed_over_children,
    memory_that_children_share_counts_once,
    cpu_time_is_summed_over_children,
    wall_time_ends_a_command_and_keeps_its_work,
    processes_and_threads_are_limited,
    a_file_is_limited,
    the_disk_is_limited,
    long_output_keeps_its_head_and_tail,
    changes_too_large_for_the_log_are_dropped,
);

#[track_caller]
fn assert_killed(ending: &Value, limit: &str) {
    assert!(ending["limit"] == limit && ending["exit_code"] == 137, "{ending:#}");
}

fn memory_is_summed_over_children(b: &mut Bench) {
    b.set(json!({"memory": "64MB"}));
    let hold = |seconds| {
        format!("python3 -c 'import time; x = b\"x\" * (30 << 20); time.sleep({seconds})'")
    };
    printed(b.shell(&hold(0.2)));
    assert_killed(
        &b.shell(&format!("for n in 1 2 3; do setsid {} & done; sleep 60", hold(60.0))),
        "memory",
    );

    let shared = "import mmap, time
pages = mmap.mmap(-1, 90 << 20)
for n in range(90): pages.write(b'x' * (1 << 20))
time.sleep(60)";
    assert_killed(&b.python(shared), "memory");
    let after_the_first_thread = "import ctypes, threading, time
def hold(): time.sleep(0.2); x = b'x' * (90 << 20); time.sleep(60)
threading.Thread(target=hold).start()
ctypes.CDLL(None).pthread_exit(None)";
    assert_killed(&b.python(after_the_first_thread), "memory");
}

fn memory_that_children_share_counts_once(b: &mut Bench) {
    b.set(json!({"memory": "96MB"}));
    let code = "import mmap, os, time
reserved, x = mmap.mmap(-1, 1 << 30, mmap.MAP_PRIVATE), b'x' * (40 << 20)
os.fork(); os.fork(); time.sleep(0.3)";
    printed(b.python(code));
}

fn cpu_time_is_summed_over_children(b: &mut Bench) {
    b.set(json!({"cpu_time": "400ms"}));
    let code = |setup: &str| {
        format!(
            "import os, signal, time
{setup}
for n in range(20):
    if os.fork() == 0:
        while time.process_time() < 0.15: pass
        os._exit(0)
    try: os.wait()
    except ChildProcessError: pass"
        )
    };
    assert_killed(&b.python(&code("")), "cpu_time");
    assert_killed(&b.python(&code("signal.signal(signal.SIGCHLD, signal.SIG_IGN)")), "cpu_time");
    printed(b.shell("sleep 0.5"));
}

fn wall_time_ends_a_command_and_keeps_its_work(b: &mut Bench) {
    b.set(json!({"wall_time": "5s"}));
    let ending = b.shell("echo so far; echo 1 >f; trap '' TERM; exec sleep 60 >&- 2>&-");
    assert_killed(&ending, "wall_time");
    assert_eq!((text(&ending["stdout"]), b.files()), ("so far\n", json!({"f": "1\n"})));
}

fn processes_and_threads_are_limited(b: &mut Bench) {
    b.set(json!({"processes": 8}));
    for start in [
        "os.fork() or time.sleep(60)",
        "threading.Thread(target=time.sleep, args=[60], daemon=True).start()",
    ] {
        let code = format!("import os, threading, time\nfor n in range(1, 20): {start}; print(n)");
        let ending = b.python(&code);
        assert!(text(&ending["stdout"]).ends_with("\n7\n"), "{ending:#}");
        assert_eq!(ending["limit"], "processes");
    }
    printed(b.shell("for n in $(seq 20); do /bin/true; done"));
}

fn a_file_is_limited(b: &mut Bench) {
    b.set(json!({"file_size": "16KB"}));
    let ending = b.shell("ulimit -f unlimited; head -c 99999 /dev/zero >f; wc -c <f");
    assert!(ending["limit"] == "file_size" && ending["stdout"] == "16384\n", "{ending:#}");
    assert_eq!(b.python("open('/tmp/f', 'w').write('x' * 99999)")["limit"], "file_size");
}

fn the_disk_is_limited(b: &mut Bench) {
    b.set(json!({"disk": "1MB"}));
    let ending =
        b.shell("for at in /tmp ~ /dev/shm; do head -c 400K /dev/zero >$at/f && echo fits; done");
    assert!(ending["limit"] == "disk" && ending["stdout"] == "fits\nfits\n", "{ending:#}");
    assert_eq!(b.shell("cd /tmp; touch $(seq 2000)")["limit"], "disk");
    assert_eq!(printed(b.shell("find / -type d -writable -not -path '/proc/*' -prune -print -o -path /usr -prune | sort")),
        "/dev/shm\n/sandbox/home\n/sandbox/workspace\n/tmp\n/var/tmp");

    b.hold(json!({"large": "x".repeat(2 << 20)}));
    b.fails("execute_shell", json!({"command": ":"}), "OVER_LIMIT");
}

fn long_output_keeps_its_head_and_tail(b: &mut Bench) {
    b.set(json!({"output": "1KB"}));
    let ending = b.shell("seq 200000; seq 200000 >&2");
    assert!(ending["limit"] == "output" && ending["exit_code"] == 0, "{ending:#}");
    for stream in ["stdout", "stderr"].map(|name| text(&ending[name])) {
        assert!(stream.starts_with("1\n2\n") && stream.ends_with("199999\n200000\n"), "{stream}");
        assert!(stream.len() < 1100 && stream.contains("bytes left out"), "{stream}");
    }
}

fn changes_too_large_for_the_log_are_dropped(b: &mut Bench) {
    b.max_workspace_bytes = 1000;
    b.hold(json!({"old": "x".repeat(600)}));
    for command in ["seq 150 >big", "truncate -s 200M big; for n in $(seq 50); do ln big $n; done"]
    {
        let ending = b.shell(&format!("echo new >small; {command}"));
        assert_eq!(ending["limit"], "workspace");
        assert!(text(&ending["note"]).contains("The largest is big"), "{ending:#}");
        assert_eq!(b.files(), json!({"old": "x".repeat(600)}));
    }
    printed(b.shell("rm old; seq 150 >big"));
}
