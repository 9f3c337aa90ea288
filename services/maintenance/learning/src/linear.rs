//! A dense layer, whose matrix product is nearly all of an embedding's cost.
//!
//! A general library copies the weights into its own order for each product, which for one short
//! sentence takes longer than the arithmetic. Here they are stored in that order, and read once.

use ndarray::{Array1, Array2, ArrayView2, Axis};

use crate::simd::{self, Kernel};

/// This many tokens are multiplied at once, since their sums fit the processor's registers.
const TILE_ROWS: usize = 12;

/// A layer's weights and biases.
pub(crate) struct Linear {
    /// Each panel serves as many outputs as a register holds, and has their weights for each input
    /// in turn. The last is padded with zeros.
    panels: Vec<f32>,
    bias: Array1<f32>,
}

impl Linear {
    /// `weight` has a row for each output, as in PyTorch.
    pub fn new(weight: &Array2<f32>, bias: Array1<f32>) -> Self {
        let lanes = simd::lanes();
        let blocks = weight.axis_chunks_iter(Axis(0), lanes);
        Self { panels: blocks.flat_map(|block| interleave(block, lanes)).collect(), bias }
    }

    /// Both `input` and the result have a row for each token.
    pub fn apply(&self, input: &Array2<f32>) -> Array2<f32> {
        let mut output = Vec::with_capacity(input.nrows() * self.bias.len());
        let tiles = input.nrows().div_ceil(TILE_ROWS).max(1);
        for tokens in input.axis_chunks_iter(Axis(0), input.nrows().div_ceil(tiles).max(1)) {
            let start = output.len();
            output.resize(start + tokens.nrows() * self.bias.len(), 0.0);
            let output = &mut output[start..];
            let panels = &self.panels[..];
            match tokens.nrows() {
                ..=4 => simd::run(Tile::<4> { tokens, panels, output }),
                5..=8 => simd::run(Tile::<8> { tokens, panels, output }),
                _ => simd::run(Tile::<TILE_ROWS> { tokens, panels, output }),
            }
        }
        let output = Array2::from_shape_vec((input.nrows(), self.bias.len()), output);
        output.expect("each token has its row") + &self.bias
    }
}

/// Returns the columns one after another, each padded with zeros to `height`.
fn interleave(rows: ArrayView2<f32>, height: usize) -> Vec<f32> {
    let mut numbers = vec![0.0; rows.ncols() * height];
    for (place, row) in rows.rows().into_iter().enumerate() {
        numbers.chunks_exact_mut(height).zip(row).for_each(|(to, number)| to[place] = *number);
    }
    numbers
}

/// The product of up to `ROWS` tokens with all the weights.
struct Tile<'a, const ROWS: usize> {
    tokens: ArrayView2<'a, f32>,
    panels: &'a [f32],
    output: &'a mut [f32],
}

impl<const ROWS: usize> Kernel for Tile<'_, ROWS> {
    #[inline(always)]
    fn run<const LANES: usize, const IS_FUSED: bool>(self) {
        let inputs = interleave(self.tokens, ROWS);
        let inputs = inputs.as_chunks::<ROWS>().0;
        let width = self.output.len() / self.tokens.nrows();
        let panels = self.panels.as_chunks::<LANES>().0.chunks_exact(inputs.len());
        for (number, panel) in panels.enumerate() {
            let sums = multiply::<ROWS, LANES, IS_FUSED>(inputs, panel);
            for (row, sums) in self.output.chunks_exact_mut(width).zip(&sums) {
                row[number * LANES..].iter_mut().zip(sums).for_each(|(to, sum)| *to = *sum);
            }
        }
    }
}

#[inline(always)]
fn multiply<const ROWS: usize, const LANES: usize, const IS_FUSED: bool>(
    inputs: &[[f32; ROWS]],
    panel: &[[f32; LANES]],
) -> [[f32; LANES]; ROWS] {
    let mut sums = [[0.0; LANES]; ROWS];
    for (inputs, weights) in inputs.iter().zip(panel) {
        simd::prefetch_ahead_of(weights);
        for row in 0..ROWS {
            for lane in 0..LANES {
                sums[row][lane] = match IS_FUSED {
                    true => inputs[row].mul_add(weights[lane], sums[row][lane]),
                    false => inputs[row] * weights[lane] + sums[row][lane],
                };
            }
        }
    }
    sums
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The numbers are small and whole, so that no order of adding them rounds.
    fn numbers(rows: usize, columns: usize) -> Array2<f32> {
        Array2::from_shape_fn((rows, columns), |(row, column)| {
            ((row * 7 + column * column) % 11) as f32 - 5.0
        })
    }

    #[test]
    fn any_number_of_tokens_gives_the_plain_product() {
        let weight = numbers(37, 19);
        let bias = numbers(1, 37).row(0).to_owned();
        let layer = Linear::new(&weight, bias.clone());
        for tokens in (1..=40).map(|count| numbers(count, 19)) {
            assert_eq!(layer.apply(&tokens), tokens.dot(&weight.t()) + &bias);
        }
    }

    #[test]
    fn the_kernels_of_other_processors_give_it_too() {
        fn check<const LANES: usize, const IS_FUSED: bool>() {
            let weight = numbers(37, 19);
            let tokens = numbers(5, 19);
            let blocks = weight.axis_chunks_iter(Axis(0), LANES);
            let panels = &Vec::from_iter(blocks.flat_map(|block| interleave(block, LANES)));
            let mut output = vec![0.0; 5 * 37];
            Tile::<8> { tokens: tokens.view(), panels, output: &mut output }
                .run::<LANES, IS_FUSED>();
            assert_eq!(output, Vec::from_iter(tokens.dot(&weight.t())));
        }
        check::<16, true>();
        check::<4, false>();
    }
}
