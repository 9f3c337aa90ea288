//! Follows a page's examples in their order, as a reader would.

use std::collections::VecDeque;
use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::rig::{Process, Project, repository};

pub struct Block {
    language: String,
    text: String,
}

/// The fenced blocks that name a language. The others are drawings.
pub fn blocks(page: &str) -> VecDeque<Block> {
    let text = fs::read_to_string(repository().join(page)).unwrap();
    let fenced = text.split("```").skip(1).step_by(2).map(|block| {
        let (language, body) = block.split_once('\n').unwrap();
        let (body, indent) = body.rsplit_once('\n').unwrap();
        let lines = body.lines().map(|line| line.strip_prefix(indent).unwrap_or(line));
        Block { language: language.to_owned(), text: lines.flat_map(|it| [it, "\n"]).collect() }
    });
    fenced.filter(|block| !block.language.is_empty()).collect()
}

/// Each method takes the next block. It is an error to leave one over.
pub struct Page<'a> {
    project: &'a Project,
    blocks: VecDeque<Block>,
    /// Relative to the project's.
    folder: String,
    servers: Vec<Process>,
}

impl<'a> Page<'a> {
    pub fn open(page: &str, project: &'a Project) -> Self {
        project.write("shell-state", "");
        Self { project, blocks: blocks(page), folder: ".".to_owned(), servers: Vec::new() }
    }

    /// For what the page leaves to the reader, such as the address of their broker.
    #[track_caller]
    pub fn replace(&mut self, theirs: &str, ours: &str) {
        assert!(self.blocks.iter().any(|block| block.text.contains(theirs)), "no `{theirs}`");
        self.blocks.iter_mut().for_each(|block| block.text = block.text.replace(theirs, ours));
    }

    #[track_caller]
    pub fn take(&mut self, language: &str) -> String {
        let block = self.blocks.pop_front().expect("the page has no more examples");
        assert_eq!(block.language, language, "{}", block.text);
        block.text
    }

    /// The commands of a block must succeed, and print these words.
    #[track_caller]
    pub fn run(&mut self, words: &str) {
        let block = self.take("sh");
        let mut printed = String::new();
        let mut command = String::new();
        for line in block.split_inclusive('\n') {
            command += line;
            if command.matches('\'').count().is_multiple_of(2) && !line.ends_with("\\\n") {
                printed += &self.shell(&std::mem::take(&mut command), &[0, 3]);
            }
        }
        assert!(command.is_empty() && printed.contains(words), "no `{words}` in:\n{printed}");
    }

    /// A `$ command` must print the lines under it, but for their times and ids.
    #[track_caller]
    pub fn transcript(&mut self) {
        let block = format!("\n{}", self.take("console"));
        for (command, shown) in block.split("\n$ ").skip(1).filter_map(|it| it.split_once('\n')) {
            let printed = self.shell(command, &[0, 1, 3]);
            let mut lines = printed.lines().map(lasting_words);
            for line in shown.lines().filter(|line| *line != "…") {
                assert!(lines.any(|it| it == lasting_words(line)), "no `{line}` in:\n{printed}");
            }
        }
    }

    /// A file that has its name in its first line.
    #[track_caller]
    pub fn save(&mut self, language: &str) {
        let text = self.take(language);
        self.write(text.lines().next().unwrap().strip_prefix("# ").unwrap(), &text);
    }

    /// A part of a project's file, which with `before` must pass `belay check`.
    #[track_caller]
    pub fn check_as(&mut self, file: &str, before: &str) {
        let text = self.take(file.rsplit('.').next().unwrap());
        let indent = &before[before.trim_end_matches(' ').len()..];
        self.write(file, &(before.to_owned() + &text.replace('\n', &format!("\n{indent}"))));
        self.shell("belay check", &[0]);
    }

    /// Where the page leaves something out, there is null.
    #[track_caller]
    pub fn json(&mut self) -> Value {
        serde_json::from_str(&self.take("json").replace("{…}", "null")).unwrap()
    }

    /// An example that this test cannot run. `why` is for whoever reads the test.
    #[track_caller]
    pub fn leave(&mut self, start: &str, why: &str) {
        let text = self.blocks.pop_front().unwrap().text;
        assert!(text.starts_with(start), "`{start}` was left, as {why}; but here is:\n{text}");
    }

    pub fn write(&self, file: &str, content: &str) {
        self.project.write(&format!("{}/{file}", self.folder), content);
    }

    /// The folder and the variables last from one command to the next, and so does a server.
    #[track_caller]
    pub fn shell(&mut self, command: &str, statuses: &[i32]) -> String {
        let server = command.split(" #").next().unwrap().trim_end().strip_suffix('&');
        let script = match server {
            Some(server) => format!("exec {server} --listen 127.0.0.1:0"),
            None => format!("trap 'export -p >~/shell-state; pwd >~/shell-folder' EXIT\n{command}"),
        };
        let home = self.project.path("");
        let binary = env!("CARGO_BIN_EXE_belay");
        let path = std::env::var("PATH").unwrap();
        let mut bash = Command::new("bash");
        bash.args(["-eo", "pipefail", "-c", &format!(". ~/shell-state\n{script}")])
            .current_dir(self.project.path(&self.folder))
            .env("HOME", home)
            .env("PATH", format!("{}:{path}", binary.strip_suffix("/belay").unwrap()));
        let mut process = self.project.spawn(bash);
        if server.is_some() {
            process.address();
            self.servers.push(process);
            return String::new();
        }
        let status = process.wait().unwrap();
        assert!(statuses.contains(&status), "{command} exited with {status}");
        self.folder = fs::read_to_string(self.project.path("shell-folder")).unwrap().trim().into();
        process.log()
    }

    pub fn server(&self) -> &Process {
        self.servers.last().unwrap()
    }
}

impl Drop for Page<'_> {
    fn drop(&mut self) {
        if let Some(block) = self.blocks.front().filter(|_| !std::thread::panicking()) {
            panic!("this example is not tried:\n{}", block.text);
        }
    }
}

fn lasting_words(line: &str) -> Vec<&str> {
    let is_time_or_id = |word: &str| {
        word.len() >= 8 && word.chars().all(|it| it.is_ascii_hexdigit() || "-:.,".contains(it))
    };
    let words = line.split_whitespace().take_while(|word| *word != "took");
    words.filter(|word| !is_time_or_id(word)).collect()
}
