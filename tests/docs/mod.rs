//! The manual's examples work, and its links lead somewhere.

mod engine;
mod packages;
mod page;
mod plant;

use std::fs;
use std::path::Path;

use crate::rig::{Project, repository};
use page::Page;

/// In a project that `belay init` has written.
fn in_template<'a>(name: &str, template: &str, p: &'a Project) -> Page<'a> {
    let mut page = Page::open(name, p);
    page.shell(&format!("belay init --template {template} here && cd here"), &[0]);
    page
}

fn pages() -> Vec<String> {
    let docs = fs::read_dir(repository().join("docs")).unwrap();
    let docs = docs.map(|file| format!("docs/{}", file.unwrap().file_name().display()));
    let others = ["README.md", "CONTRIBUTING.md", "examples/booking/README.md"].map(str::to_owned);
    docs.filter(|name| name.ends_with(".md")).chain(others).collect()
}

#[test]
fn every_page_with_examples_has_a_test() {
    let tests =
        [include_str!("engine.rs"), include_str!("packages.rs"), include_str!("plant.rs")].concat();
    for name in pages().iter().filter(|name| !page::blocks(name).is_empty()) {
        assert!(tests.contains(&format!("\"{name}\"")), "no test opens {name}");
    }
}

/// As GitHub makes them.
fn anchors(page: &Path) -> Vec<String> {
    let text = fs::read_to_string(page).unwrap();
    let prose = text.split("```").step_by(2).flat_map(str::lines);
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|it: char| !it.is_alphanumeric() && !"-_".contains(it), "")
    };
    prose.filter(|line| line.starts_with('#')).map(anchor).collect()
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let mut broken = Vec::new();
    for name in pages() {
        let page = repository().join(&name);
        let text = fs::read_to_string(&page).unwrap();
        let links = text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let file =
                if file.is_empty() { page.clone() } else { page.parent().unwrap().join(file) };
            if !file.exists() || !(anchor.is_empty() || anchors(&file).contains(&anchor.into())) {
                broken.push(format!("{name}: {link}"));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}
