//! What a command cannot see or reach. Every file, process and socket here is the test's own.

use std::fs;
use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};

use serde_json::json;

use super::{Bench, printed, text};
use crate::rig::until;

as_both_users!(
    the_project_the_data_and_home_are_out_of_sight,
    a_link_to_the_outside_is_kept_but_never_followed,
    nothing_of_belays_process_is_inherited,
    other_processes_are_out_of_reach,
    no_socket_is_reached,
    only_an_allowed_host_and_port_is_reached,
    nothing_outlives_the_call_or_the_tool,
    without_namespaces_nothing_is_run,
);

/// Defines `attempt`, which prints whether an action was let through.
const ATTEMPT: &str = "
import ctypes, os, socket
def attempt(action):
    try: action(); print('done', end=' ')
    except OSError: print('refused', end=' ')
";

fn the_project_the_data_and_home_are_out_of_sight(b: &mut Bench) {
    let private = ["project/f", "data/f", "home/f"].map(|name| b.write(name, "password")).join(" ");
    let tool = b.write("bin/tool", "#!/bin/sh\necho $GREETING");
    let look = format!(
        "for f in {private}; do test -e $f && echo sees $f; touch $f && echo wrote $f; done"
    );
    assert_eq!(b.shell(&format!("{look}; test -e {tool} && echo sees it"))["stdout"], "");

    // Now they lie within what is shown, as a project in /usr would.
    b.set(json!({"read_only": [b.path("")], "env": {"GREETING": "hello"}}));
    assert_eq!(b.shell(&format!("{look}; echo >>{tool}; tool"))["stdout"], "hello\n");
    assert_eq!(fs::read_to_string(tool).unwrap(), "#!/bin/sh\necho $GREETING");

    for path in [".", "~", "../data/f", "/", "missing"] {
        b.set(json!({"read_only": [path]}));
        b.fails("execute_shell", json!({"command": ":"}), "`read_only`");
    }
}

fn a_link_to_the_outside_is_kept_but_never_followed(b: &mut Bench) {
    let private = b.write("project/f", "password");
    let shown = b.write("shown/f", "password");
    let project = b.path("project").display().to_string();
    b.set(json!({"read_only": [shown]}));
    b.hold(json!({"d/f": "mine"}));
    b.shell(&format!("ln -s {private} .gitignore; rm -r d; ln -s {project} d; ln {shown} hard"));
    assert_eq!(b.files(), json!({".gitignore": {"link": private}, "d": {"link": project}}));

    assert_eq!(b.shell("cat .gitignore d/f; echo x >.gitignore; echo x >d/f")["stdout"], "");
    assert_eq!(fs::read_to_string(private).unwrap(), "password");
}

fn nothing_of_belays_process_is_inherited(b: &mut Bench) {
    let variables = printed(b.shell("env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; :"));
    assert!(variables.contains("HOME=/sandbox/home") && !variables.contains("PLANT_SECRET"));
    assert_eq!(printed(b.shell("ls /proc/self/fd; ls /proc/1/root; :")), "0\n1\n2\n3");
    let privileges = printed(b.shell("grep -E 'CapEff|CapPrm|NoNewPrivs' /proc/self/status"));
    assert_eq!(
        privileges.split_whitespace().skip(1).step_by(2).collect::<Vec<_>>(),
        ["0000000000000000", "0000000000000000", "1"]
    );

    let code = "attempt(lambda: os.memfd_create('x'))
import subprocess
attempt(lambda: subprocess.call(['unshare', '--user', 'true']) and open('/none'))";
    assert_eq!(printed(b.python(&format!("{ATTEMPT}{code}"))), "refused refused");
}

fn other_processes_are_out_of_reach(b: &mut Bench) {
    let mut other = b.command("sleep").arg("60").spawn().unwrap();
    let code = format!(
        "{ATTEMPT}
attempt(lambda: os.kill({0}, 9))
attempt(lambda: open('/proc/{0}/environ'))
print([ctypes.CDLL(None).ptrace(16, pid, 0, 0) for pid in [{0}, 1]], os.getpgrp())",
        other.id()
    );
    let ending = b.python(&code);
    let fate = other.try_wait().unwrap();
    other.kill().and_then(|()| other.wait()).unwrap();
    assert_eq!((&*printed(ending), fate), ("refused refused [-1, -1] 1", None));
}

fn no_socket_is_reached(b: &mut Bench) {
    b.write("shown/f", "");
    let name = b.path("abstract").display().to_string();
    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
    let named = UnixListener::bind(b.path("shown/stream")).unwrap();
    let datagrams = UnixDatagram::bind(b.path("shown/datagrams")).unwrap();
    let unnamed = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    b.open_to_all("shown/stream");
    b.open_to_all("shown/datagrams");
    b.set(json!({"read_only": [b.path("shown")]}));

    let code = format!(
        "{ATTEMPT}
attempt(lambda: socket.create_connection(('127.0.0.1', {})))
attempt(lambda: socket.socket(socket.AF_UNIX).connect({:?}))
attempt(lambda: socket.socket(socket.AF_UNIX).connect('\\0{name}'))
attempt(lambda: socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'x', {:?}))
socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', ('127.0.0.1', {}))
print(socket.if_nameindex()[0], open('/proc/net/route').read().count('\\n') <= 1)",
        tcp.local_addr().unwrap().port(),
        b.path("shown/stream"),
        b.path("shown/datagrams"),
        udp.local_addr().unwrap().port(),
    );
    assert_eq!(printed(b.python(&code)), "refused refused refused refused (1, 'lo') True");
    for heard in [
        tcp.set_nonblocking(true).and_then(|()| tcp.accept().map(drop)),
        udp.set_nonblocking(true).and_then(|()| udp.recv(&mut [0]).map(drop)),
        named.set_nonblocking(true).and_then(|()| named.accept().map(drop)),
        unnamed.set_nonblocking(true).and_then(|()| unnamed.accept().map(drop)),
        datagrams.set_nonblocking(true).and_then(|()| datagrams.recv(&mut [0]).map(drop)),
    ] {
        assert_eq!(heard.unwrap_err().kind(), ErrorKind::WouldBlock);
    }
}

fn only_an_allowed_host_and_port_is_reached(b: &mut Bench) {
    let [allowed, other_port] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [port, other] = [&allowed, &other_port].map(|it| it.local_addr().unwrap().port());
    let _other_host = TcpListener::bind(("127.0.0.2", port)).unwrap();
    b.set(json!({"network": [format!("localhost:{port}")]}));
    let server = std::thread::spawn(move || {
        [(); 2].map(|()| {
            let mut client = allowed.accept().unwrap().0;
            let mut request = String::new();
            client.read_to_string(&mut request).unwrap();
            let _ = client.write_all(request.len().to_string().as_bytes());
            request.len()
        })
    });
    let code = format!(
        "{ATTEMPT}
attempt(lambda: socket.create_connection(('127.0.0.1', {other})))
attempt(lambda: socket.create_connection(('127.0.0.2', {port})))
s = socket.create_connection(('localhost', {port}))
s.sendall(b'x' * 300000); s.shutdown(socket.SHUT_WR); print(s.recv(9))
socket.create_connection(('127.0.0.1', {port})).sendall(b'last words')"
    );
    assert_eq!(printed(b.python(&code)), "refused refused b'300000'");
    assert_eq!(server.join().unwrap(), [300_000, 10]);
}

fn nothing_outlives_the_call_or_the_tool(b: &mut Bench) {
    let mark = b.path("daemon").display().to_string();
    let is_running = || {
        let mut all = fs::read_dir("/proc").unwrap().flatten();
        all.any(|it| {
            fs::read(it.path().join("cmdline")).is_ok_and(|it| it.starts_with(mark.as_bytes()))
        })
    };
    let start = format!("setsid -f bash -c 'exec -a {mark} sleep 200'");
    printed(
        b.shell(&format!("{start}; until grep -qs ^{mark} /proc/*/cmdline; do sleep 0.01; done")),
    );
    assert!(!is_running());

    b.begin("execute_shell", json!({"command": format!("{start}; sleep 200")}));
    until(is_running);
    b.tools.clear();
    until(|| !is_running());
}

fn without_namespaces_nothing_is_run(b: &mut Bench) {
    // The setting is that of a user namespace of the test's own.
    let script = r#"echo 0 >/proc/sys/user/max_user_namespaces && exec "$@""#;
    b.wrapper = ["unshare", "--map-root-user", "sh", "-c", script, "sh"].map(String::from).into();
    let stray = b.path("project/stray");
    let refusal =
        b.call("execute_shell", json!({"command": format!("touch {stray:?}")})).unwrap_err();
    assert!(
        refusal.starts_with("SANDBOX_UNAVAILABLE") && refusal.contains("sysctl user."),
        "{refusal}"
    );
    assert!(!stray.exists());
    assert_eq!(text(&b.ok("write_file", json!({"path": "f", "content": ""}))["path"]), "f");
}
