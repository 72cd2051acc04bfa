//! The decoders on split and damaged input. `tests/copy` checks their values against a real server.

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal64Type, Int32Type};

use super::*;
use crate::contract::BatchLimits;
use crate::model::Result;

const ROWS: usize = 150;

fn decode(types: &[&str], feed: impl FnOnce(&mut BatchBuilder) -> Result<()>) -> Result<Vec<RecordBatch>> {
    let decodings: Vec<_> = types
        .iter()
        .map(|ty| Decoding { column: Column::new(*ty, ty.parse().unwrap()), text: TextForm::Plain })
        .collect();
    let mut batches = Vec::new();
    let mut sink = |batch| {
        batches.push(batch);
        Ok(())
    };
    let mut builder = BatchBuilder::new(&decodings, BatchLimits { rows: 100, bytes: 1 << 20 }, &mut sink);
    feed(&mut builder).and_then(|()| builder.flush())?;
    Ok(batches)
}

/// Rows of `n`, `12.50`, text, and `{n,NULL}`.
fn copy_stream() -> Vec<u8> {
    let mut stream = Vec::new();
    for n in 0..ROWS as i32 {
        let numeric = [2i16, 0, 0, 2, 12, 5000].map(i16::to_be_bytes).concat();
        let array = [1, 1, 23, 2, 1, 4, n, -1].map(i32::to_be_bytes).concat();
        stream.extend(4i16.to_be_bytes());
        for value in [&n.to_be_bytes()[..], &numeric, "é".repeat(n as usize).as_bytes(), &array] {
            stream.extend((value.len() as i32).to_be_bytes().iter().chain(value));
        }
    }
    stream
}

fn decode_copy(stream: &[u8], step: usize) -> Result<Vec<RecordBatch>> {
    decode(&["integer", "decimal(9,2)", "text", "integer[]"], |builder| {
        let mut decoder = CopyDecoder::new(builder);
        stream.chunks(step).try_for_each(|bytes| decoder.feed(bytes))?;
        decoder.finish()
    })
}

/// Block 5, with rows of `n`, `12.50` and `'ab'`.
fn page() -> Vec<u8> {
    let (lower, upper) = (24 + 4 * ROWS, 8192 - 40 * ROWS);
    let mut page = [0, 0, 0, 0, 0, 4, lower as u16, upper as u16, 8192, 0x2004, 0, 0].map(u16::to_le_bytes).concat();
    page.extend((0..ROWS).flat_map(|n| ((upper + 40 * n) as u32 | 1 << 15 | 38 << 17).to_le_bytes()));
    for n in 0..ROWS as i32 {
        page.extend(
            [&[0; 18][..], &[3, 0, 0, 0, 24, 0], &n.to_le_bytes(), &[15, 0, 0x81, 12, 0, 0x88, 0x13], b"\x07ab\0\0"]
                .concat(),
        );
    }
    [5u64.to_be_bytes().to_vec(), page].concat()
}

fn decode_page(record: &[u8]) -> Result<(Vec<RecordBatch>, Vec<std::ops::Range<u64>>)> {
    let stored =
        |(output, length)| StoredColumn { length, alignment: 4, output: Some(output), missing: None, packing: None };
    let layout = Layout::new([Some(4), None, None].into_iter().enumerate().map(stored).collect());
    let mut left = Vec::new();
    let batches = decode(&["integer", "decimal(9,2)", "text"], |builder| {
        let mut decoder = PageDecoder::new(builder, &layout, 3..9);
        decoder.feed(record)?;
        left = decoder.finish();
        Ok(())
    })?;
    Ok((batches, left))
}

#[test]
fn copy_gives_the_same_batches_however_it_is_sliced() {
    let whole = decode_copy(&copy_stream(), usize::MAX).unwrap();
    assert_eq!(whole.iter().map(RecordBatch::num_rows).collect::<Vec<_>>(), [100, 50]);
    assert_eq!(whole[1].column(0).as_primitive::<Int32Type>().value(49), 149);
    assert_eq!(whole[1].column(1).as_primitive::<Decimal64Type>().value(0), 1250);
    for step in [1, 3, 7, 100] {
        assert_eq!(decode_copy(&copy_stream(), step).unwrap(), whole);
    }
}

#[test]
fn a_row_that_ends_early_is_an_error() {
    let stream = copy_stream();
    for cut in [1, 2, 3, 500, stream.len() - 1] {
        assert!(decode_copy(&stream[..stream.len() - cut], 100).is_err(), "{cut}");
    }
}

#[test]
fn a_page_gives_its_rows_and_leaves_the_other_blocks() {
    let (batches, left) = decode_page(&page()).unwrap();
    assert_eq!(left, [3..5, 6..9]);
    let by_copy = decode_copy(&copy_stream(), 100).unwrap();
    assert_eq!(batches[1].columns()[..2], by_copy[1].columns()[..2]);
    assert_eq!(batches[1].column(2).as_string::<i32>().value(49), "ab");
}

#[test]
fn damaged_input_is_an_error_or_other_rows_but_never_a_panic() {
    let mut random = fastrand::Rng::with_seed(3);
    let mut damage = |mut bytes: Vec<u8>| {
        for _ in 0..random.usize(1..6) {
            let within = [40, 700, bytes.len()][random.usize(..3)];
            bytes[random.usize(..within)] = [0, 1, 0x7f, 0x80, 0xff, random.u8(..)][random.usize(..6)];
        }
        bytes
    };
    let (stream, page) = (copy_stream(), page());
    let refused = (0..2000)
        .map(|_| [decode_copy(&damage(stream.clone()), 999).is_err(), decode_page(&damage(page.clone())).is_err()]);
    let (copies, pages) =
        refused.fold((0, 0), |(copies, pages), [copy, page]| (copies + u32::from(copy), pages + u32::from(page)));
    assert!(copies > 1000 && pages > 1000, "{copies} and {pages} of 2000 were refused");
}
