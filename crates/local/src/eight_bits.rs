//! Products with Q8_0 weights on x86, straight from the file's layout. candle is fast only on a
//! rearranged copy, which doubles the memory and takes seconds to make at each start.
//!
//! As in llama.cpp, the inputs are rounded to 8 bits too, with a scale for each 32.

use std::arch::x86_64::*;
use std::array::from_fn;
use std::iter::zip;

use bytemuck::{Zeroable, cast};
use candle_core::utils::barrier_pool;

use crate::numbers::{ROUNDER, fold, larger, prefetch, share, strips};

/// An f16 scale and 32 signed bytes.
type Block = [u8; 34];

/// The tokens that [`wide`] takes at once, and the rows that it unpacks at once.
const PANEL: usize = 32;
const GROUP: usize = 16;
/// Of those rows, how many have their sums in registers.
const TILE: usize = 4;
/// How many blocks ahead [`dots`] asks for weights.
const AHEAD: usize = 48;

/// 32 numbers as four bytes to a word.
#[derive(Clone, Copy, Default)]
struct Rounded {
    words: [i32; 8],
    scale: f32,
}

/// One [`Rounded`] from each of 16 tokens, a token to a lane.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct Lanes {
    words: [[i32; 16]; 8],
    /// Cancels the 128 that makes the weights unsigned.
    start: [i32; 16],
    scale: [f32; 16],
}

pub fn is_supported() -> bool {
    is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") && is_x86_feature_detected!("f16c")
}

/// Fills `y` with a line for each line of `x`: its products with the rows of `weights`.
pub fn multiply(weights: &[u8], x: &[f32], depth: usize, y: &mut [f32]) {
    multiply_within(x.len() > 4 * depth, weights, x, depth, y);
}

pub fn multiply_within(may_be_wide: bool, weights: &[u8], x: &[f32], depth: usize, y: &mut [f32]) {
    assert!(is_supported());
    let (weights, blocks, tokens) = (weights.as_chunks().0, depth / 32, x.len() / depth);
    let rows = weights.len() / blocks;
    let height = rows.div_ceil(4 * (barrier_pool().n_workers() + 1)).next_multiple_of(GROUP);
    let jobs = zip(weights.chunks(height * blocks), strips(y, rows, height));
    if may_be_wide && is_x86_feature_detected!("avx512vnni") {
        let empty = Lanes { words: [[0; 16]; 8], start: [0; 16], scale: [0.0; 16] };
        let mut panels = vec![[empty; PANEL / 16]; tokens.div_ceil(PANEL) * blocks];
        // SAFETY: the CPU was just seen to have the instructions.
        share(zip(panels.chunks_mut(blocks), x.chunks(PANEL * depth)), |(panel, x)| unsafe { spread(x, panel) });
        // SAFETY: as above.
        share(jobs, |(weights, mut y)| unsafe { wide(weights, &panels, blocks, &mut y) });
    } else {
        // SAFETY: as above.
        let x: Vec<_> = x.as_chunks().0.iter().map(|x| unsafe { round(x) }).collect();
        // SAFETY: as above.
        share(jobs, |(weights, mut y)| unsafe { narrow(weights, &x, blocks, &mut y) });
    }
}

#[inline]
#[target_feature(enable = "avx2,fma")]
fn round(x: &[f32; 32]) -> Rounded {
    let scale = fold(&x.map(f32::abs), f32::MIN_POSITIVE * 127.0, larger) / 127.0;
    let inverse = scale.recip();
    Rounded { words: cast(x.map(|x| x.mul_add(inverse, ROUNDER).to_bits() as u8)), scale }
}

/// A block's scale in every lane, and its bytes.
#[inline]
#[target_feature(enable = "avx2,f16c")]
fn open([low, high, bytes @ ..]: &Block) -> (__m256, __m256i) {
    (_mm256_cvtph_ps(_mm_set1_epi16(i16::from_le_bytes([*low, *high]))), cast(*bytes))
}

/// With AVX2. For one token, which is how a reply is written, this waits only for memory.
#[target_feature(enable = "avx2,fma,f16c")]
fn narrow(weights: &[Block], x: &[Rounded], blocks: usize, y: &mut [&mut [f32]]) {
    // Four rows keep the adders busy, and memory gives four places at once faster than one.
    let (count, quarter) = (weights.len() / blocks, (weights.len() / blocks).div_ceil(4));
    for first in 0..quarter {
        let rows: [_; 4] = from_fn(|part| (first + part * quarter).min(count - 1));
        for (y, line) in zip(&mut *y, x.chunks(blocks)) {
            zip(rows, dots(rows.map(|row| &weights[row * blocks..]), line)).for_each(|(row, dot)| y[row] = dot);
        }
    }
}

#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
fn dots(rows: [&[Block]; 4], line: &[Rounded]) -> [f32; 4] {
    let (mut sums, rows) = ([_mm256_setzero_ps(); 4], rows.map(|row| &row[..line.len()]));
    for (at, x) in line.iter().enumerate() {
        for (sum, row) in zip(&mut sums, rows) {
            prefetch(row.as_ptr().wrapping_add(at + AHEAD));
            let (scale, bytes) = open(&row[at]);
            // One factor has to be unsigned, so the other takes its sign.
            let pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(bytes), _mm256_sign_epi8(cast(x.words), bytes));
            let fours = _mm256_cvtepi32_ps(_mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
            *sum = _mm256_fmadd_ps(fours, _mm256_mul_ps(scale, _mm256_set1_ps(x.scale)), *sum);
        }
    }
    sums.map(|sum| cast::<_, [f32; 8]>(sum).iter().sum())
}

#[target_feature(enable = "avx512vnni")]
fn spread(x: &[f32], panel: &mut [[Lanes; PANEL / 16]]) {
    for (token, line) in x.as_chunks().0.chunks(panel.len()).enumerate() {
        for (lanes, x) in zip(&mut *panel, line) {
            let (lanes, lane, Rounded { words, scale }) = (&mut lanes[token / 16], token % 16, round(x));
            zip(&mut lanes.words, words).for_each(|(lanes, word)| lanes[lane] = word);
            lanes.start[lane] = -128 * cast::<_, [i8; 32]>(words).into_iter().map(i32::from).sum::<i32>();
            lanes.scale[lane] = scale;
        }
    }
}

/// With AVX-512 VNNI, for many tokens. Since the lanes hold tokens, weights are taken a word at a
/// time, and any order of them will do.
#[target_feature(enable = "avx512vnni")]
fn wide(weights: &[Block], panels: &[[Lanes; PANEL / 16]], blocks: usize, y: &mut [&mut [f32]]) {
    let mut tiles = vec![[Rounded::default(); TILE]; GROUP / TILE * blocks];
    for (index, group) in weights.chunks(GROUP * blocks).enumerate() {
        for (row, line) in group.chunks(blocks).enumerate() {
            for (tile, block) in zip(&mut tiles[row / TILE * blocks..], line) {
                let (scale, bytes) = open(block);
                let words = cast(_mm256_xor_si256(bytes, _mm256_set1_epi8(i8::MIN)));
                tile[row % TILE] = Rounded { words, scale: _mm256_cvtss_f32(scale) };
            }
        }
        let mut next = group.as_ptr_range().end;
        for (panel, y) in zip(panels.chunks(blocks), y.chunks_mut(PANEL)) {
            let sums: [_; GROUP / TILE] = from_fn(|at| tile(&tiles[at * blocks..][..blocks], panel, &mut next));
            let sums = &sums.as_flattened()[..group.len() / blocks];
            for (token, y) in y.iter_mut().enumerate() {
                zip(&mut y[index * GROUP..], sums).for_each(|(y, row)| *y = row[token]);
            }
        }
    }
}

/// Meanwhile, the weights from `next` on are fetched from memory.
#[target_feature(enable = "avx512vnni")]
fn tile(rows: &[[Rounded; TILE]], panel: &[[Lanes; PANEL / 16]], next: &mut *const Block) -> [[f32; PANEL]; TILE] {
    let mut sums = [[__m512::zeroed(); PANEL / 16]; TILE];
    for (rows, tokens) in zip(rows, panel) {
        prefetch(*next);
        *next = next.wrapping_byte_add(64);
        let mut dots = [from_fn::<__m512i, { PANEL / 16 }, _>(|at| cast(tokens[at].start)); TILE];
        for word in 0..8 {
            for (dots, row) in zip(&mut dots, rows) {
                for (dot, lanes) in zip(dots, tokens) {
                    *dot = _mm512_dpbusd_epi32(*dot, _mm512_set1_epi32(row.words[word]), cast(lanes.words[word]));
                }
            }
        }
        for ((sums, dots), row) in zip(zip(&mut sums, dots), rows) {
            for ((sum, dot), lanes) in zip(zip(sums, dots), tokens) {
                let scale = _mm512_mul_ps(_mm512_set1_ps(row.scale), cast(lanes.scale));
                *sum = _mm512_fmadd_ps(_mm512_cvtepi32_ps(dot), scale, *sum);
            }
        }
    }
    sums.map(cast)
}
