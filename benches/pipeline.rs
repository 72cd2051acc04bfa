//! The whole pipeline into memory, with several mixes of readers and writers.
#![allow(missing_docs)]

mod support;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use decant::{CopyJob, CopyOptions, ReadMode, Store};

fn pipeline(criterion: &mut Criterion) {
    support::sample();
    let mut group = criterion.benchmark_group("pipeline");
    group.throughput(Throughput::Elements(support::ROWS)).sample_size(10);
    for read in [ReadMode::Pages, ReadMode::Copy] {
        for (readers, writers) in [(1, 1), (2, 2), (1, 4), (4, 1)] {
            let options = CopyOptions { read, readers: Some(readers), writers: Some(writers), ..Default::default() };
            let job = CopyJob::new("", options);
            group.bench_function(format!("{read:?}/{readers} readers, {writers} writers"), |bencher| {
                bencher.iter(|| job.run(&Store::new("duckdb::memory:").unwrap()).unwrap().into_result().unwrap())
            });
        }
    }
}

criterion_group!(benches, pipeline);
criterion_main!(benches);
