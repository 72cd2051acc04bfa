//! The two decoders alone, on bytes that a real server sent.
#![allow(missing_docs)]

mod support;

use std::io::Read;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use decant::internals::{
    BatchBuilder, BatchLimits, Column, CopyDecoder, Decoding, Layout, PageDecoder, StoredColumn, TextForm,
};

/// Each column's type, stored length and alignment.
const COLUMNS: [(&str, Option<u32>, u32); 5] = [
    ("bigint", Some(8), 8),
    ("integer", Some(4), 4),
    ("date", Some(4), 4),
    ("decimal(12,2)", None, 4),
    ("text", None, 4),
];

fn decode(feed: impl Fn(&mut BatchBuilder)) {
    let decodings =
        COLUMNS.map(|(ty, ..)| Decoding { column: Column::new(ty, ty.parse().unwrap()), text: TextForm::Plain });
    let mut sink = |batch| {
        std::hint::black_box(batch);
        Ok(())
    };
    let mut builder = BatchBuilder::new(&decodings, BatchLimits { rows: 8192, bytes: 2 << 20 }, &mut sink);
    feed(&mut builder);
    builder.flush().unwrap();
    assert_eq!(builder.rows_seen(), support::ROWS);
}

fn decoders(criterion: &mut Criterion) {
    let mut client = support::sample();
    let mut stream = Vec::new();
    client.copy_out("COPY sample TO STDOUT (FORMAT binary)").unwrap().read_to_end(&mut stream).unwrap();
    // Less its header and its trailer.
    let stream = &stream[19..stream.len() - 2];
    let pages = client.query("SELECT _decant.read_pages('sample', 0, 1000000)", &[]).unwrap();
    let stored = |(index, (_, length, alignment))| StoredColumn {
        length,
        alignment,
        output: Some(index),
        missing: None,
        packing: None,
    };
    let layout = Layout::new(COLUMNS.into_iter().enumerate().map(stored).collect());

    let mut group = criterion.benchmark_group("decode");
    group.throughput(Throughput::Elements(support::ROWS));
    group.bench_function("copy", |bencher| {
        bencher.iter(|| {
            decode(|builder| {
                let mut decoder = CopyDecoder::new(builder);
                // About a row at a time, as the server sends it.
                stream.chunks(64).for_each(|bytes| decoder.feed(bytes).unwrap());
                decoder.finish().unwrap();
            })
        })
    });
    group.bench_function("pages", |bencher| {
        bencher.iter(|| {
            decode(|builder| {
                let mut decoder = PageDecoder::new(builder, &layout, 0..pages.len() as u64);
                pages.iter().for_each(|page| decoder.feed(page.get(0)).unwrap());
            })
        })
    });
}

criterion_group!(benches, decoders);
criterion_main!(benches);
