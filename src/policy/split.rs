//! Cutting a table into chunks, and chunks into reads.

use std::ops::Range;

use crate::model::{Amount, Chunk, Extent, Receipt, Segment};

/// Enough chunks that writers finish close together and a crash loses little.
const CHUNKS_PER_WRITER: f64 = 6.0;
const MAX_ROW_GROUPS_PER_CHUNK: f64 = 8.0;
/// Caps a chunk of very wide rows, which would otherwise be too much to lose or to leave to one writer.
const MAX_CHUNK_DATA: f64 = (1 << 30) as f64;

/// Reads, and the chunks that their rows go to.
///
/// There is one chunk, except for a segment that can only be read in one go: its rows are dealt to one chunk for
/// each writer.
#[derive(Debug, Clone, PartialEq)]
pub struct Unit {
    pub chunks: Vec<Chunk>,
    pub reads: Vec<Extent>,
}

/// `None` if some segment's size is unknown.
pub fn estimated_rows(segments: &[Segment]) -> Option<u64> {
    segments
        .iter()
        .map(|segment| Some(segment.blocks? as f64 * segment.rows_per_block))
        .sum::<Option<f64>>()
        .map(|rows| rows.round() as u64)
}

/// The estimated size of a row. 0 if unknown.
pub fn row_bytes(segments: &[Segment]) -> u64 {
    let data: f64 = segments.iter().map(|segment| segment.blocks.unwrap_or(0) as f64 * segment.data_per_block).sum();
    estimated_rows(segments).map_or(0, |rows| data as u64 / rows.max(1))
}

/// Cuts off the blocks beyond about this many rows.
pub fn keep_first(segments: &mut [Segment], rows: u64) {
    let mut left = rows as f64;
    for Segment { blocks, rows_per_block, .. } in segments {
        *blocks = blocks.map(|blocks| blocks.min((left / *rows_per_block).ceil() as u64));
        left -= blocks.unwrap_or(0) as f64 * *rows_per_block;
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Cutting {
    pub writers: usize,
    pub row_group: u64,
    pub fetch: Amount,
    /// `None` leaves it to the size of the table.
    pub chunk_rows: Option<u64>,
}

/// Covers all of `segments` that the `kept` chunks don't, with chunks numbered from `first_id`.
pub fn split(segments: &[Segment], kept: &[Receipt], first_id: u32, cutting: Cutting) -> Vec<Unit> {
    let Cutting { writers, row_group, fetch, .. } = cutting;
    let mut ids = first_id..;
    let mut chunk = |extents| Chunk { id: ids.next().expect("an endless range"), extents };

    let mut units = Vec::new();
    for segment in segments.iter().filter(|segment| segment.blocks.is_none()) {
        let reads = vec![Extent { segment: segment.id, blocks: None }];
        units.push(Unit { chunks: (0..writers).map(|_| chunk(reads.clone())).collect(), reads });
    }

    let mut gaps: Vec<_> =
        segments.iter().flat_map(|segment| gaps(segment, kept).into_iter().map(move |gap| (segment, gap))).collect();
    gaps.reverse();
    let mut rows_left: f64 =
        gaps.iter().map(|(segment, gap)| (gap.end - gap.start) as f64 * segment.rows_per_block).sum();
    let largest = (rows_left / (writers as f64 * CHUNKS_PER_WRITER)).min(MAX_ROW_GROUPS_PER_CHUNK * row_group as f64);

    while !gaps.is_empty() {
        let rows = cutting
            .chunk_rows
            .map_or_else(|| chunk_rows(largest, rows_left, writers, row_group as f64), |rows| rows as f64);
        let (mut extents, mut reads, mut filled) = (Vec::new(), Vec::new(), 0.0);
        while let Some((segment, gap)) = gaps.pop() {
            let share_per_block = (segment.rows_per_block / rows).max(segment.data_per_block / MAX_CHUNK_DATA);
            let room = (((1.0 - filled) / share_per_block) as u64).max(1);
            let blocks = gap.start..gap.end.min(gap.start.saturating_add(room));
            filled += (blocks.end - blocks.start) as f64 * share_per_block;
            rows_left -= (blocks.end - blocks.start) as f64 * segment.rows_per_block;
            reads.extend(cut(segment, &blocks, fetch));
            extents.push(Extent { segment: segment.id, blocks: Some(blocks.clone()) });
            if blocks.end < gap.end {
                gaps.push((segment, blocks.end..gap.end));
            }
            if blocks.end < gap.end || filled >= 1.0 {
                break;
            }
        }
        units.push(Unit { chunks: vec![chunk(extents)], reads });
    }
    units
}

/// The rows for the next chunk: whole row groups, fewer towards the end so that no writer is left alone with a big one.
///
/// A chunk under one row group misses the target's bulk path, and row counts are only estimates. So aim just under
/// a multiple of at least two, and let the last chunk take a remainder that would be too small by itself.
fn chunk_rows(largest: f64, rows_left: f64, writers: usize, row_group: f64) -> f64 {
    let smallest = 1.1 * row_group;
    let rows = (largest.min(rows_left / (2 * writers) as f64) / row_group).round().max(2.0) * row_group * 0.985;
    if rows_left >= rows + smallest {
        rows
    } else if rows_left >= 2.0 * smallest && writers > 1 {
        rows_left / 2.0
    } else {
        f64::MAX
    }
}

fn gaps(segment: &Segment, kept: &[Receipt]) -> Vec<Range<u64>> {
    let extents = kept.iter().flat_map(|receipt| &receipt.chunk.extents).filter(|extent| extent.segment == segment.id);
    let mut covered: Vec<_> = extents.filter_map(|extent| extent.blocks.clone()).collect();
    covered.sort_by_key(|blocks| blocks.start);
    let end = segment.blocks.unwrap_or(0);
    let (mut gaps, mut next) = (Vec::new(), 0);
    for blocks in covered.into_iter().chain(std::iter::once(end..end)) {
        gaps.push(next..blocks.start.min(end));
        next = blocks.end;
    }
    gaps.retain(|gap| !gap.is_empty());
    gaps
}

/// Cuts `blocks` into reads of equal length, none above `fetch`.
pub fn cut(segment: &Segment, blocks: &Range<u64>, fetch: Amount) -> impl Iterator<Item = Extent> + use<> {
    let longest = match fetch {
        Amount::Rows(rows) => (rows as f64 / segment.rows_per_block) as u64,
        Amount::Bytes(bytes) => bytes / segment.block_bytes,
    };
    let (id, Range { start, end }) = (segment.id, blocks.clone());
    let length = (end - start).div_ceil((end - start).div_ceil(longest.max(1)).max(1)).max(1);
    (start..end)
        .step_by(length as usize)
        .map(move |first| Extent { segment: id, blocks: Some(first..end.min(first + length)) })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn blocks_of<'a>(extents: impl IntoIterator<Item = &'a Extent>) -> Vec<(u32, u64)> {
        let each = |extent: &'a Extent| extent.blocks.clone().unwrap().map(|block| (extent.segment, block));
        let mut blocks: Vec<_> = extents.into_iter().flat_map(each).collect();
        blocks.sort_unstable();
        blocks
    }

    #[test]
    fn kept_and_new_chunks_cover_each_block_once() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let mut segments: Vec<_> = (0..random.u32(1..6))
                .map(|id| Segment {
                    id,
                    blocks: Some(random.u64(0..400)),
                    block_bytes: 8192,
                    rows_per_block: 0.01 + random.f64() * 200.0,
                    data_per_block: [8192.0, 1e9][usize::from(random.u8(..10) == 0)],
                })
                .collect();
            let fetch = [Amount::Rows(random.u64(1..9000)), Amount::Bytes(random.u64(1..1 << 20))][random.usize(..2)];
            let first = split(
                &segments,
                &[],
                0,
                Cutting { writers: random.usize(1..5), row_group: 1000, fetch, chunk_rows: None },
            );
            let kept: Vec<_> = (first.into_iter().flat_map(|unit| unit.chunks).filter(|_| random.bool()))
                .map(|chunk| Receipt { chunk, rows: 0, proof: None })
                .collect();
            segments.iter_mut().for_each(|segment| *segment.blocks.as_mut().unwrap() += random.u64(0..30));

            let second = split(
                &segments,
                &kept,
                1 << 20,
                Cutting { writers: random.usize(1..5), row_group: 1000, fetch, chunk_rows: None },
            );
            second.iter().for_each(|unit| assert_eq!(blocks_of(&unit.reads), blocks_of(&unit.chunks[0].extents)));
            let chunks: Vec<_> =
                kept.iter().map(|receipt| &receipt.chunk).chain(second.iter().flat_map(|unit| &unit.chunks)).collect();
            let whole: Vec<_> =
                segments.iter().flat_map(|s| (0..s.blocks.unwrap()).map(|block| (s.id, block))).collect();
            assert_eq!(blocks_of(chunks.iter().flat_map(|chunk| &chunk.extents)), whole);
            assert_eq!(
                chunks.iter().map(|chunk| chunk.id).collect::<std::collections::HashSet<_>>().len(),
                chunks.len()
            );
        }
    }
}
