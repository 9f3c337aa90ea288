//! The tools that read, write and find files.

use serde_json::json;

use super::{Bench, text};

#[test]
fn a_file_is_written_edited_found_and_read() {
    let mut b = Bench::new();
    b.hold(json!({"src": {"folder": true}, "run": {"text": "a\n", "executable": true}}));
    b.ok("write_file", json!({"path": "./src/泵.py", "content": "x = 1\ny = 1\n"}));
    let edit = |old: &str| json!({"path": "src/泵.py", "old": old, "new": "y = 2"});
    b.fails("edit_file", edit("= 1"), "TEXT_AMBIGUOUS");
    b.fails("edit_file", edit("z"), "TEXT_NOT_FOUND");
    assert_eq!(b.ok("edit_file", edit("y = 1"))["line"], 2);
    b.ok("write_file", json!({"path": "/sandbox/workspace/run", "content": "b\n"}));
    let files = json!({"run": {"text": "b\n", "executable": true}, "src/泵.py": "x = 1\ny = 2\n"});
    assert_eq!(b.files(), files);

    assert_eq!(b.ok("list_files", json!({}))["files"], json!(["run", "src/泵.py"]));
    let found = b.ok("search_files", json!({"pattern": r"(?i)Y = \d", "path": "src"}));
    assert_eq!(found["matches"], json!([{"path": "src/泵.py", "line": 2, "text": "y = 2"}]));
    let first = b.ok("read_file", json!({"path": "src/泵.py", "limit": 1}));
    assert_eq!(first, json!({"content": "x = 1\n", "total_lines": 2, "next_offset": 2}));
}

#[test]
fn each_mistake_has_its_code() {
    let mut b = Bench::new();
    b.hold(json!({"d/f": "x", "image": {"base64": "AAEC"}}));
    b.set(json!({"file_size": "1KB"}));
    let write = |path: &str, bytes| json!({"path": path, "content": "x".repeat(bytes)});
    for (tool, input, code) in [
        ("read_file", json!({"path": "g"}), "NOT_FOUND"),
        ("read_file", json!({"path": "d"}), "NOT_A_FILE"),
        ("read_file", json!({"path": "image"}), "NOT_TEXT"),
        ("read_file", json!({"path": "d/f", "offset": 2}), "INVALID_ARGUMENT"),
        ("list_files", json!({"path": "g"}), "NOT_FOUND"),
        ("search_files", json!({"pattern": "f("}), "INVALID_ARGUMENT"),
        ("write_file", write("d", 1), "NOT_A_FILE"),
        ("write_file", write("d/f/g", 1), "NOT_A_FILE"),
        ("write_file", write(&"n".repeat(256), 1), "INVALID_ARGUMENT"),
        ("write_file", write(".git/config", 1), "RESERVED_PATH"),
        ("write_file", write("big", 1025), "OVER_LIMIT"),
    ] {
        b.fails(tool, input, code);
    }
}

#[test]
fn no_path_or_link_leads_outside() {
    let mut b = Bench::new();
    let private = b.write("project/private.txt", "password");
    b.hold(json!({"out": {"link": private}, "up": {"link": "../project"}}));
    for path in [&*private, "out", "up/private.txt", "../project/private.txt", "a/../../x"] {
        b.fails("read_file", json!({"path": path}), "OUTSIDE_WORKSPACE");
        b.fails("write_file", json!({"path": path, "content": ""}), "OUTSIDE_WORKSPACE");
        b.fails("edit_file", json!({"path": path, "old": "pass", "new": ""}), "OUTSIDE_WORKSPACE");
        b.fails("list_files", json!({"path": path}), "OUTSIDE_WORKSPACE");
    }
    assert_eq!(b.ok("search_files", json!({"pattern": "password"}))["matches"], json!([]));
    assert_eq!(std::fs::read_to_string(private).unwrap(), "password");
}

#[test]
fn an_edit_keeps_the_way_that_a_file_was_saved() {
    use belay_protocol::workspace::Entry;
    let utf_16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    let mut b = Bench::new();
    for (before, after) in [
        ("\u{feff}é\r\nb\r\n".into(), "\u{feff}é\r\nc\r\nd\r\n".into()),
        (b"\xe9\nb\n".to_vec(), b"\xe9\nc\nd\n".to_vec()),
        (utf_16("\u{feff}é\r\nb"), utf_16("\u{feff}é\r\nc\r\nd")),
    ] {
        b.hold(json!({"f": Entry::file(before)}));
        assert!(text(&b.ok("read_file", json!({"path": "f"}))["content"]).starts_with('é'));
        b.ok("edit_file", json!({"path": "f", "old": "é\nb", "new": "é\nc\nd"}));
        assert_eq!(b.workspace.files["f"], Some(Entry::file(after)));
    }
}

#[test]
fn a_file_in_another_encoding_is_named_so_and_never_damaged() {
    use belay_protocol::workspace::Entry;
    let mut b = Bench::new();
    let edit = |new: &str| json!({"path": "f", "old": "x", "new": new});
    for (label, name, words) in [
        ("cp1251", "windows-1251", "насос течет масло"),
        ("shift_jis", "Shift_JIS", "ポンプから油が漏れている"),
        ("gb18030", "GBK", "轴承温度过高"),
        ("cp1252", "windows-1252", "Pumpe überhitzt"),
    ] {
        let encoding = belay_records::Encoding::for_label(label.as_bytes()).unwrap();
        let saved = |text: String| Entry::file(encoding.encode(&text).0);
        b.hold(json!({"f": saved(format!("{words}\nx\n"))}));
        let read = b.ok("read_file", json!({"path": "f", "limit": 1}));
        assert_eq!([text(&read["content"]).trim(), text(&read["encoding"])], [words, name]);
        b.fails("edit_file", edit("🙂"), "INVALID_ARGUMENT");
        assert_eq!(b.ok("edit_file", edit(words))["encoding"], name);
        assert_eq!(b.workspace.files["f"], Some(saved(format!("{words}\n{words}\n"))));
    }

    let with_a_stray_byte =
        |end: &str| Entry::file([b"\xe9 ", "café ".as_bytes(), end.as_bytes()].concat());
    b.hold(json!({"f": with_a_stray_byte("x")}));
    b.fails("edit_file", edit("ü"), "INVALID_ARGUMENT");
    b.ok("edit_file", edit("y"));
    assert_eq!(b.workspace.files["f"], Some(with_a_stray_byte("y")));
}

#[test]
fn every_answer_is_bounded_and_says_how_to_go_on() {
    let mut b = Bench::new();
    b.set(json!({"output": "1KB"}));
    let long: String = (0..500).map(|n| format!("line {n}\n")).collect();
    b.hold((0..200).map(|n| (format!("deep/er/{n}"), json!(""))).collect());
    b.ok("write_file", json!({"path": "long", "content": long}));

    let mut whole = String::new();
    let mut offset = json!(1);
    while !offset.is_null() {
        let part = b.ok("read_file", json!({"path": "long", "offset": offset}));
        assert!(text(&part["content"]).len() <= 1024);
        whole += text(&part["content"]);
        offset = part["next_offset"].clone();
    }
    assert_eq!(whole, long);
    b.ok("write_file", json!({"path": "few/and/deep", "content": ""}));
    let files = ["deep/er/", "few/and/deep", "long"];
    let listed = json!({"files": files, "total": 202, "truncated": true});
    assert_eq!(b.ok("list_files", json!({})), listed);
    let flat = b.ok("list_files", json!({"path": "deep/er"}));
    assert!(flat["truncated"] == true && (900..1100).contains(&flat.to_string().len()), "{flat}");
    let found = b.ok("search_files", json!({"pattern": "line"}));
    assert!(found["truncated"] == true && found.to_string().len() < 1100, "{found}");

    b.fails("write_file", json!({"path": "big", "content": "x".repeat(899_000)}), "OVER_LIMIT");
    assert!(!b.workspace.files.contains_key("big"));
}
