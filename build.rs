//! Lets binaries find a prebuilt DuckDB library with no variable set.

fn main() {
    println!("cargo::rerun-if-env-changed=DUCKDB_LIB_DIR");
    if let (Ok(folder), None) = (std::env::var("DUCKDB_LIB_DIR"), std::env::var_os("CARGO_FEATURE_BUNDLED")) {
        // Beside the binary or in an archive's `lib` first, so that the two can be moved together.
        println!("cargo::rustc-link-arg=-Wl,-rpath,$ORIGIN,-rpath,$ORIGIN/../lib,-rpath,{folder}");
    }
}
