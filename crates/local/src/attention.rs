//! One layer's attention state, and attention over it.
//!
//! The state is 16-bit, in pages, so that it grows without being copied. Keys are stored a token to
//! a column, which makes both of attention's products run along the rows of a page.

use std::iter::zip;
use std::sync::Arc;

use candle_core::safetensors::MmapedSafetensors;
use candle_core::{DType, Device, Error, Result, Storage, Tensor};
use half::f16;

use crate::numbers::{add_product, exp, fold, larger, lend, prefetch, share, strips, vectorised};

/// The tokens in a page.
pub const PAGE: usize = 256;
/// Which dimension counts tokens, for keys and for values.
const ALONG: [usize; 2] = [2, 1];

/// Keys as `(heads, width, PAGE)` and values as `(heads, PAGE, width)`.
pub type Page = [Part; 2];

pub enum Part {
    Held(Tensor),
    /// By its name in a saved state, where the CPU reads it until it is written to.
    Saved(Arc<MmapedSafetensors>, String),
}

impl Part {
    pub fn open(file: &Arc<MmapedSafetensors>, name: String, shape: [usize; 3], device: &Device) -> Result<Self> {
        let view = file.get(&name)?;
        if view.shape() != shape || DType::try_from(view.dtype())? != DType::F16 {
            candle_core::bail!("the saved state does not fit the model");
        }
        Ok(if device.is_cpu() { Self::Saved(file.clone(), name) } else { Self::Held(file.load(&name, device)?) })
    }

    fn tensor(&self) -> Result<Tensor> {
        match self {
            Self::Held(tensor) => Ok(tensor.clone()),
            Self::Saved(file, name) => file.load(name, &Device::Cpu),
        }
    }
}

#[derive(Default)]
pub struct State {
    pub pages: Vec<Page>,
}

impl State {
    /// Writes keys and values, each `(tokens, heads, width)`, from the token `start` on.
    pub fn write(&mut self, start: usize, keys: &Tensor, values: &Tensor) -> Result<()> {
        let (count, heads, width) = keys.dims3()?;
        let new = [keys.to_dtype(DType::F16)?.permute((1, 2, 0))?, values.to_dtype(DType::F16)?.transpose(0, 1)?];
        for index in start / PAGE..(start + count).div_ceil(PAGE) {
            if index == self.pages.len() {
                let empty = |shape| Tensor::zeros(shape, DType::F16, keys.device()).map(Part::Held);
                self.pages.push([empty((heads, width, PAGE))?, empty((heads, PAGE, width))?]);
            }
            let (from, to) = (start.max(index * PAGE), (start + count).min((index + 1) * PAGE));
            for ((part, new), along) in zip(zip(&mut self.pages[index], &new), ALONG) {
                let held = part.tensor()?;
                held.slice_set(&new.narrow(along, from - start, to - from)?.contiguous()?, along, from % PAGE)?;
                *part = Part::Held(held);
            }
        }
        Ok(())
    }

    /// The pages of the first `count` tokens, with nothing left of any later one.
    pub fn first(&self, count: usize) -> impl Iterator<Item = Result<Tensor>> {
        zip(&self.pages, (0..count).step_by(PAGE)).flat_map(move |(page, from)| {
            let kept = PAGE.min(count - from);
            zip(page, ALONG)
                .map(move |(part, along)| part.tensor()?.narrow(along, 0, kept)?.pad_with_zeros(along, 0, PAGE - kept))
        })
    }

    /// For queries `(tokens, heads, width)` from the token `start` on, their mixes of the values so far.
    pub fn attend(&self, start: usize, queries: &Tensor) -> Result<Tensor> {
        if !queries.device().is_cpu() {
            return self.attend_anywhere(start, queries);
        }
        let parts = self.pages.as_flattened();
        let locks =
            parts.iter().map(|part| if let Part::Held(held) = part { Some(held.storage_and_layout().0) } else { None });
        let locks = Vec::from_iter(locks);
        let numbers = zip(parts, &locks).map(|(part, lock)| match (part, lock.as_deref()) {
            (Part::Saved(file, name), _) => bytemuck::try_cast_slice(file.get(name)?.data()).map_err(Error::msg),
            (_, Some(Storage::Cpu(numbers))) => numbers.as_slice(),
            _ => candle_core::bail!("the state is not on the CPU"),
        });
        let (numbers, (count, heads, width)) = (numbers.collect::<Result<Vec<&[f16]>>>()?, queries.dims3()?);
        // The query heads that share a key head are taken together.
        let (length, size, mut mixed) = (heads * width, width * PAGE, vec![0.0; queries.elem_count()]);
        let strip = length / (numbers[0].len() / size);
        lend(queries, |queries: &[f32]| {
            share(strips(&mut mixed, length, strip).enumerate(), |(head, lines)| {
                let own = queries.chunks(length).flat_map(|line| &line[head * strip..][..strip]);
                let queries = Vec::from_iter(own.map(|query| query / (width as f32).sqrt()));
                let parts = Vec::from_iter(numbers.iter().map(|part| &part[head * size..][..size]));
                let mixes = attend_head(parts.as_chunks().0, &queries, width, start, count);
                zip(lines, mixes.chunks(strip)).for_each(|(line, mix)| line.copy_from_slice(mix));
            });
        })?;
        Tensor::from_vec(mixed, (count, length), queries.device())
    }

    /// The same in candle's operations, which every device has.
    pub fn attend_anywhere(&self, start: usize, queries: &Tensor) -> Result<Tensor> {
        let (count, heads, width) = queries.dims3()?;
        let pages = &self.pages[..(start + count).div_ceil(PAGE)];
        let joined = |part: usize| {
            Tensor::cat(&pages.iter().map(|page| page[part].tensor()).collect::<Result<Vec<_>>>()?, ALONG[part])
        };
        let (keys, values, held) = (joined(0)?, joined(1)?, pages.len() * PAGE);
        // The query heads that share a key head are stacked as rows, so that no key is repeated.
        let stacked = (queries / (width as f64).sqrt())?.transpose(0, 1)?.reshape((keys.dim(0)?, (), width))?;
        let scores = stacked.to_dtype(DType::F16)?.matmul(&keys)?.to_dtype(DType::F32)?;
        let future = (start..start + count)
            .flat_map(|token| (0..held).map(move |other| if other > token { f32::NEG_INFINITY } else { 0.0 }));
        let mask = Tensor::from_iter(future, queries.device())?.reshape((count, held))?;
        let shares = candle_nn::ops::softmax_last_dim(&scores.reshape((heads, count, held))?.broadcast_add(&mask)?)?;
        let mixed = shares.reshape(scores.shape())?.to_dtype(DType::F16)?.matmul(&values)?.to_dtype(DType::F32)?;
        mixed.reshape((heads, count, width))?.transpose(0, 1)?.reshape((count, ()))
    }
}

/// A page at a time, so that the scores stay in the cache. The softmax is rescaled as it goes.
fn attend_head(pages: &[[&[f16]; 2]], queries: &[f32], width: usize, start: usize, count: usize) -> Vec<f32> {
    let rows = queries.len() / width;
    let (mut mixes, mut scores, mut room) = (vec![0.0; queries.len()], vec![0.0; rows * PAGE], Vec::new());
    // For each query, its highest score and the sum of its shares.
    let mut tallies = vec![(f32::MIN, 0.0); rows];
    for (index, from) in (0..start + count).step_by(PAGE).enumerate() {
        let [keys, values] = pages[index];
        let next = pages.get(index + 1).map_or(values, |[keys, _]| keys);
        scores.fill(0.0);
        add_half_product(&mut scores, queries, (keys, values.as_ptr()), [rows, width, PAGE], &mut room);
        vectorised!(for (row, (most, total)) in tallies.iter_mut().enumerate() {
            let seen = (start + row / (rows / count) + 1).saturating_sub(from).min(PAGE);
            let (past, future) = scores[row * PAGE..][..PAGE].split_at_mut(seen);
            let new_most = fold(past, *most, larger);
            for score in &mut *past {
                *score = exp(*score - new_most);
            }
            future.fill(0.0);
            let fade = exp(*most - new_most);
            mixes[row * width..][..width].iter_mut().for_each(|mix| *mix *= fade);
            (*most, *total) = (new_most, *total * fade + fold(past, 0.0, |a, b| a + b));
        });
        let filled = PAGE.min(start + count - from).next_multiple_of(4);
        add_half_product(&mut mixes, &scores, (values, next.as_ptr()), [rows, filled, width], &mut room);
    }
    zip(mixes.chunks_mut(width), tallies).for_each(|(mix, (_, total))| mix.iter_mut().for_each(|x| *x /= total));
    mixes
}

/// Moves the fields of an f16 to their places in an f32, which vectorises on any CPU. The subnormal
/// numbers, zero among them, come out up to 0.00003 too large.
#[inline(always)]
fn widen(x: f16) -> f32 {
    f32::from_bits(((i32::from(x.to_bits() as i16) << 13) as u32 & 0x8fff_ffff) + (112 << 23))
}

/// Adds the first `k` columns of `left`'s `m` rows, times `right` (`k` by `n`), to `sum`. 4 divides `k`.
/// Meanwhile, as much from `next` on is fetched from memory.
fn add_half_product(
    sum: &mut [f32],
    left: &[f32],
    (right, mut next): (&[f16], *const f16),
    [m, k, n]: [usize; 3],
    room: &mut Vec<f32>,
) {
    let (step, right) = (left.len() / m, &right[..k * n]);
    if m > 4 {
        room.resize(right.len(), 0.0);
        vectorised!(zip(&mut *room, right).for_each(|(wide, x)| *wide = widen(*x)));
        return add_product(sum, n, [m, k, n], (left, step, 1), (room, n, 1));
    }
    // With so few rows, making a wide copy would take longer than the product.
    vectorised!(for (sum, left) in zip(sum.chunks_mut(n), left.chunks(step)) {
        for (&[p, q, r, s], lines) in zip(left.as_chunks::<4>().0, right.chunks(4 * n)) {
            for _ in 0..n / 8 {
                prefetch(next);
                next = next.wrapping_byte_add(64);
            }
            let line = |at: usize| &lines[at * n..][..n];
            for (sum, ((a, b), (c, d))) in zip(&mut *sum, zip(zip(line(0), line(1)), zip(line(2), line(3)))) {
                *sum += (p * widen(*a) + q * widen(*b)) + (r * widen(*c) + s * widen(*d));
            }
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::{assert_close, noise};

    #[test]
    fn the_cpu_and_the_form_for_any_device_agree_across_pages_and_after_a_rewind() {
        let mut state = State::default();
        for (start, count) in [(0, 250), (250, 1), (251, 300), (255, 2), (257, 9), (3, 1)] {
            state.write(start, &noise(&[count, 2, 32]), &noise(&[count, 2, 32])).unwrap();
            let queries = (noise(&[count, 4, 32]) * 8.0).unwrap();
            assert_close(
                &state.attend(start, &queries).unwrap(),
                &state.attend_anywhere(start, &queries).unwrap(),
                0.01,
            );
        }
    }

    #[test]
    fn what_is_saved_holds_nothing_of_later_tokens() {
        let (mut state, ones) = (State::default(), noise(&[600, 1, 4]).ones_like().unwrap());
        state.write(0, &ones, &ones).unwrap();
        let sum = |part: Result<Tensor>| part?.to_dtype(DType::F32)?.sum_all()?.to_scalar::<f32>();
        assert_eq!(Vec::from_iter(state.first(PAGE + 2).map(|part| sum(part).unwrap())), [1024.0, 1024.0, 8.0, 8.0]);
    }
}
