//! The files of a new agent in JavaScript or TypeScript.

use std::path::Path;
use std::process::Command;

use include_dir::{Dir, include_dir};

use crate::output;
use crate::template::{Files, files_of};

static PACKAGE: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../sdk/typescript/src");
const JAVASCRIPT: &str = include_str!("../../../../templates/agent/agent.mjs");
const TYPESCRIPT: &str = include_str!("../../../../templates/agent/agent.mts");
const PACKAGE_NAME: &str = "belay-sdk";
const MANIFEST: &str = "{ \"type\": \"module\" }\n";
/// With `allowJs`, the compiler reads the types in the package's copy.
const TSCONFIG: &str = r#"{
  "compilerOptions": { "strict": true, "noEmit": true, "allowJs": true, "target": "es2023", "module": "nodenext" },
  "exclude": ["belay-sdk"]
}
"#;

/// Returns the agent's path, and its files. They include a copy of the package, unless the project
/// has one or has installed it.
pub fn files(project: &Path, name: &str, is_typescript: bool) -> (String, Files) {
    let (ending, code) = if is_typescript { ("mts", TYPESCRIPT) } else { ("mjs", JAVASCRIPT) };
    let path = format!("agents/{name}.{ending}");
    let has = |file: &str| {
        [project.join(file), project.join("agents").join(file)].iter().any(|it| it.exists())
    };
    let mut code = code.replace("\"NAME\"", &serde_json::json!(name).to_string());
    let mut files = Files::new();
    if !has(&format!("node_modules/{PACKAGE_NAME}")) {
        code =
            code.replace(&format!("\"{PACKAGE_NAME}\""), &format!("\"./{PACKAGE_NAME}/index.js\""));
        let copy = format!("agents/{PACKAGE_NAME}");
        if !project.join(&copy).exists() {
            files = files_of(&PACKAGE, &copy);
            files.push((Path::new(&copy).join("package.json"), MANIFEST.into()));
        }
    }
    if is_typescript && !has("tsconfig.json") {
        files.insert(0, ("agents/tsconfig.json".into(), TSCONFIG.into()));
    }
    files.insert(0, (path.clone().into(), code.into()));
    (path, files)
}

/// Says so if the `node` here cannot run TypeScript as it is written.
pub fn warn_of_old_node() {
    let answer = Command::new("node").args(["-p", "Boolean(process.features.typescript)"]).output();
    if !answer.is_ok_and(|answer| answer.stdout.starts_with(b"true")) {
        output::note(
            "warning: this agent needs Node.js 22.18 or later; install that, or put a runner such as \
             tsx in the contract's `command`",
        );
    }
}
