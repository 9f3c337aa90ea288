//! Which manual an import replaces.

use serde_json::json;

use crate::rig::{Project, each};

#[test]
fn manuals_with_one_file_name_are_both_kept() {
    let p = &Project::new();
    assert_eq!(p.belay(&["init", "."]).code, 0);
    for (folder, text) in [
        ("pump", "# Pump\n\n## Seal leaks\n\nRenew the cartridge."),
        ("fan", "# Fan\n\n## Vibration\n\nIf the fan vibrates, clean the impeller."),
    ] {
        std::fs::create_dir(p.path(folder)).unwrap();
        p.write(&format!("{folder}/manual.md"), text);
    }
    let import = |path| p.belay(&["maintenance", "import-history", path]).one();
    let paths = ["pump/manual.md", "fan/manual.md", "./fan/../pump/manual.md"];
    assert_eq!(each(&paths.map(import), "/unchanged"), json!([0, 0, 1]));
    p.inputs(["pump seal leaking", "fan vibrating"].map(|text| json!({"text": text})));
    let lines = p.belay(&["run", "maintenance", "in.jsonl"]).lines();
    let cited = each(&lines, "/output/manuals/0/id");
    assert_eq!(cited, json!(["pump/manual.md:5", "fan/manual.md:5"]));
}
