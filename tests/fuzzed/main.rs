//! The inputs that `make fuzz` starts from, and those on which it has found a fault.

mod harness;

#[test]
fn each_input_is_taken_or_refused_as_its_name_says() {
    let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fuzzed/inputs");
    let files: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(files.len() >= 10);
    for file in files {
        let is_taken = harness::run(&std::fs::read(&file).unwrap()).is_some_and(|found| found > 0);
        assert_eq!(is_taken, file.extension().is_some_and(|word| word == "taken"), "{}", file.display());
    }
}
