//! No Rust example in the manual escapes the doctests.

use std::fs;
use std::path::Path;

#[test]
fn every_rust_example_of_the_manual_is_run() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let read = |path: &str| fs::read_to_string(root.join(path)).unwrap();
    let included = read("crates/lakelatch/src/manual.rs");
    let pages = fs::read_dir(root.join("docs")).unwrap().map(|page| page.unwrap().file_name());
    let pages = pages.map(|name| format!("docs/{}", name.display()));
    let mut examples = 0;
    for page in pages.filter(|page| page.ends_with(".md")).chain(["README.md".into()]) {
        for fence in read(&page).lines().map(str::trim).filter(|it| it.starts_with("```rust")) {
            assert_eq!(fence, "```rust", "an example in {page} has flags");
            assert!(included.contains(&format!("../{page}\")")), "no doctest includes {page}");
            examples += 1;
        }
    }
    assert!(examples > 0);
}
