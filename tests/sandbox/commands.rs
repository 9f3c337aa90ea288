//! What commands can do, and what is kept of it.

use serde_json::json;

use super::{Bench, printed, text};

as_both_users!(
    the_usual_programs_work,
    each_kind_of_file_is_kept_and_comes_back,
    a_call_starts_from_exactly_the_workspace_given,
    throwaway_and_special_files_are_not_kept,
    the_python_on_the_path_may_be_in_the_project,
);

fn the_usual_programs_work(b: &mut Bench) {
    b.hold(json!({"helper.py": "def square(n): return n * n"}));
    let code = "
import getpass, helper, multiprocessing, os, pty, socket, sqlite3, ssl, subprocess, tempfile
if __name__ == '__main__':
    with multiprocessing.get_context('fork').Pool(2) as pool: print(pool.map(helper.square, [2, 3]))
    own = socket.create_server(('localhost', 0))
    socket.create_connection(own.getsockname())
    tempfile.TemporaryFile(), pty.openpty()
    print(getpass.getuser(), subprocess.check_output(['awk', 'BEGIN {print 1}']))";
    assert_eq!(printed(b.python(code)), "[4, 9]\nsandbox b'1\\n'");

    let ending =
        b.shell("cat; yes | head -1 >/dev/stdout; python -c 'print(2)' >/dev/stderr; exit 3");
    let expected =
        json!({"exit_code": 3, "stdout": "y\n", "stderr": "2\n", "limit": null, "note": null});
    assert_eq!(ending, expected);
    assert_eq!(b.shell("kill -40 $$")["exit_code"], 168);
    assert_eq!(printed(b.shell(&format!("#{}\necho long", "x".repeat(300_000)))), "long");
}

fn each_kind_of_file_is_kept_and_comes_back(b: &mut Bench) {
    b.hold(
        json!({"gone": "", "same": "1", "was_a_file": "", "was_a_folder/f": "", "retouched": "1"}),
    );
    printed(b.shell(
        r"rm -r gone was_*; mkdir -p empty was_a_file locked; touch was_a_file/f was_a_folder
        printf '\0\377' >binary; echo 'echo ran' >run; chmod +x run; ln -s same link; ln same hard
        touch -r retouched /tmp/t; printf 2 >retouched; touch -r /tmp/t retouched
        echo x >locked/f; chmod 0 locked/f locked .",
    ));
    let files = json!({
        "binary": {"base64": "AP8="}, "empty": {"folder": true}, "hard": "1", "link": {"link": "same"},
        "locked/f": "x\n", "retouched": "2", "run": {"text": "echo ran\n", "executable": true},
        "same": "1", "was_a_file/f": "", "was_a_folder": "",
    });
    assert_eq!(b.files(), files);

    b.tools.clear();
    let reply = b.begin("execute_shell", json!({"command": "./run; cat link; ls empty"})).reply();
    assert_eq!(printed(reply["output"].clone()), "ran\n1");
    assert_eq!(reply.get("workspace"), None);
}

fn a_call_starts_from_exactly_the_workspace_given(b: &mut Bench) {
    printed(b.shell("touch mine ~/h /tmp/t /var/tmp/v /dev/shm/s"));
    assert_eq!(b.files(), json!({"mine": ""}));
    b.hold(json!({"other": ""}));
    assert_eq!(printed(b.shell("find . ~ /tmp /var/tmp /dev/shm -type f")), "./other");
}

fn throwaway_and_special_files_are_not_kept(b: &mut Bench) {
    b.hold(json!({".gitignore": "build/\r\n*.log\n", "sub/.gitignore": "!kept.log", "build/held": "1"}));
    let ending = b.shell(
        r"mkdir __pycache__ .git odd; touch __pycache__/a .git/b build/new a.log sub/kept.log $'\xff'
        printf 2 >build/held; mkfifo pipe odd/.gitignore",
    );
    let files = json!({
        ".gitignore": "build/\r\n*.log\n", "build/held": "2", "odd": {"folder": true},
        "sub/.gitignore": "!kept.log", "sub/kept.log": "",
    });
    assert_eq!(b.files(), files);
    let note = text(&ending["note"]);
    assert!(note.contains("a.log, build/new") && note.contains("pipe"), "{note}");
}

fn the_python_on_the_path_may_be_in_the_project(b: &mut Bench) {
    let script =
        "python3 -m venv --without-pip .venv; cd .venv/lib/*/site-packages; echo n=7 >extra.py";
    assert!(b.command("sh").args(["-ec", script]).status().unwrap().success());
    b.write("project/private.txt", "password");
    let project = b.path("project").display().to_string();
    b.variables.push(("PATH", format!("{project}/.venv/bin:/usr/bin:/bin")));
    assert_eq!(printed(b.python("import extra; print(extra.n)")), "7");
    let command = format!("python3 -c 'import extra'; ls -A {project}");
    assert_eq!(printed(b.shell(&command)), ".venv");
}

#[test]
fn make_builds_again_after_a_source_is_edited() {
    let mut b = Bench::new();
    b.hold(json!({"Makefile": "out: in\n\t@cat in; head -c 9 /dev/zero >out", "in": "one"}));
    assert_eq!(printed(b.shell("make")), "one");
    b.ok("write_file", json!({"path": "in", "content": "two"}));
    assert_eq!(printed(b.shell("make")), "two");
}

#[test]
fn a_toolchain_may_be_in_a_closed_home_that_belay_can_enter() {
    let mut b = Bench::new();
    let owner = Bench::not_as_root();
    let script = "mkdir -p closed/bin; cp /bin/echo closed/bin/tool; chmod 700 closed";
    assert!(owner.command("sh").args(["-ec", script]).status().unwrap().success());
    b.set(json!({"read_only": [owner.path("project/closed/bin")]}));
    assert_eq!(printed(b.shell("tool ran")), "ran");
}
