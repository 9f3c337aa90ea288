//! Links the unoptimised binary at a fixed address. The loader would otherwise make 650,000
//! relocations at each start, and the tests start it thousands of times.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("PROFILE").is_ok_and(|profile| profile == "debug") {
        println!("cargo::rustc-link-arg-bins=-no-pie");
    }
}
