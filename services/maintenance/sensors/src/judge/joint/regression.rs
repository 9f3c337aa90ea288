//! Predicts each signal from all the others, and finds those with large residuals.
//!
//! One inverse of the correlation matrix gives every regression. The usual residual is measured by
//! cross-validation over blocks of time, since residuals on the fitted rows are too small.

use crate::judge::baseline::{means, prefix_sums};

const FOLDS: usize = 5;
/// This is added to the diagonal, so that two copies of one signal can be inverted.
const RIDGE: f64 = 1e-4;
/// A signal is too unpredictable to check if its usual residual is over this share of its spread.
const MAX_UNEXPLAINED: f64 = 0.7;
/// However close a correlation is, a residual under this share of the signal's spread is no
/// finding.
const MIN_RESIDUAL: f64 = 0.1;
const STRETCHES: [usize; 6] = [6, 12, 24, 48, 72, 192];
/// Over n independent rows, the residual may be `RATIO + ERRORS / √n` times the usual one.
const RATIO: f64 = 1.4;
const ERRORS: f64 = 5.0;
/// A row's squared residual is capped at this many times the squared threshold, so a spike is no
/// finding.
const MAX_WEIGHT: f64 = 2.5;
/// A row is skipped if a predictor is outside its fitted range by more than this share of that
/// range.
const EXTRAPOLATION: f64 = 0.1;

type Matrix = Vec<Vec<f64>>;

/// A linear regression of each signal on all the others.
pub(super) struct Regression {
    columns: Vec<Column>,
    fit: Fit,
    /// A residual under this share of a signal's level is no finding.
    least_share: f64,
}

struct Column {
    mean: f64,
    spread: f64,
    low: f64,
    high: f64,
    /// The root mean square of the cross-validated residuals, in units of `spread`.
    usual_residual: f64,
    /// The correlation of each residual with the next.
    autocorrelation: f64,
}

/// The sums and the sums of products of some rows of standard scores.
struct Moments {
    count: f64,
    sums: Vec<f64>,
    products: Matrix,
}

struct Fit {
    means: Vec<f64>,
    precision: Matrix,
}

impl Moments {
    fn of(rows: &[Vec<f64>], width: usize) -> Self {
        let mut sums = vec![0.0; width];
        let mut products = vec![vec![0.0; width]; width];
        for row in rows {
            for ((value, sum), products) in row.iter().zip(&mut sums).zip(&mut products) {
                *sum += value;
                products.iter_mut().zip(row).for_each(|(product, other)| *product += value * other);
            }
        }
        Self { count: rows.len() as f64, sums, products }
    }
}

impl Fit {
    fn of(blocks: &[&Moments], width: usize) -> Self {
        let count: f64 = blocks.iter().map(|block| block.count).sum();
        let mean_of = |sum: &dyn Fn(&Moments) -> f64| {
            blocks.iter().map(|block| sum(block)).sum::<f64>() / count
        };
        let means: Vec<_> = (0..width).map(|i| mean_of(&|block| block.sums[i])).collect();
        let covariance = |i: usize, j: usize| {
            let ridge = if i == j { RIDGE } else { 0.0 };
            mean_of(&|block| block.products[i][j]) - means[i] * means[j] + ridge
        };
        let matrix = (0..width).map(|i| (0..width).map(|j| covariance(i, j)).collect()).collect();
        Self { precision: invert(matrix), means }
    }

    fn residuals(&self, scores: &[f64]) -> Vec<f64> {
        let centred: Vec<_> = scores.iter().zip(&self.means).map(|(it, mean)| it - mean).collect();
        let residual = |(index, weights): (usize, &Vec<f64>)| {
            weights.iter().zip(&centred).map(|(weight, it)| weight * it).sum::<f64>()
                / weights[index]
        };
        self.precision.iter().enumerate().map(residual).collect()
    }
}

/// Inverts by Gauss-Jordan elimination, which needs no pivoting for a positive definite matrix.
fn invert(mut matrix: Matrix) -> Matrix {
    for index in 0..matrix.len() {
        let mut pivot_row = std::mem::take(&mut matrix[index]);
        let pivot = std::mem::replace(&mut pivot_row[index], 1.0);
        pivot_row.iter_mut().for_each(|value| *value /= pivot);
        for row in matrix.iter_mut().filter(|row| !row.is_empty()) {
            let factor = std::mem::take(&mut row[index]);
            row.iter_mut().zip(&pivot_row).for_each(|(value, other)| *value -= factor * other);
        }
        matrix[index] = pivot_row;
    }
    matrix
}

impl Column {
    fn of(rows: &[Vec<f64>], index: usize) -> Self {
        let values = || rows.iter().map(|row| row[index]);
        let mean = values().sum::<f64>() / rows.len() as f64;
        let variance = values().map(|it| (it - mean).powi(2)).sum::<f64>() / rows.len() as f64;
        let low = values().fold(f64::MAX, f64::min);
        let high = values().fold(f64::MIN, f64::max);
        // A constant gets scores of zero, and so takes no part.
        let spread = if high > low { variance.sqrt() } else { f64::INFINITY };
        Self { mean, spread, low, high, usual_residual: 0.0, autocorrelation: 0.0 }
    }

    fn covers(&self, value: f64) -> bool {
        let margin = EXTRAPOLATION * (self.high - self.low);
        (self.low - margin..=self.high + margin).contains(&value)
    }
}

fn scores(columns: &[Column], row: &[f64]) -> Vec<f64> {
    row.iter().zip(columns).map(|(value, column)| (value - column.mean) / column.spread).collect()
}

impl Regression {
    /// `rows` are in order of time, and there are at least as many as `FOLDS`.
    pub fn fit(rows: &[Vec<f64>], least_share: f64) -> Self {
        let width = rows[0].len();
        let mut columns: Vec<_> = (0..width).map(|index| Column::of(rows, index)).collect();
        let rows: Matrix = rows.iter().map(|row| scores(&columns, row)).collect();
        let folds = || rows.chunks(rows.len().div_ceil(FOLDS));
        let blocks: Vec<_> = folds().map(|fold| Moments::of(fold, width)).collect();
        let mut residuals = Matrix::new();
        for (left_out, fold) in folds().enumerate() {
            let mut others: Vec<_> = blocks.iter().collect();
            others.remove(left_out);
            let fit = Fit::of(&others, width);
            residuals.extend(fold.iter().map(|row| fit.residuals(row)));
        }
        for (index, column) in columns.iter_mut().enumerate() {
            let squares: f64 = residuals.iter().map(|row| row[index].powi(2)).sum();
            let lagged: f64 =
                residuals.windows(2).map(|pair| pair[0][index] * pair[1][index]).sum();
            column.usual_residual = (squares / residuals.len() as f64).sqrt();
            column.autocorrelation = (lagged / squares.max(f64::MIN_POSITIVE)).clamp(0.0, 0.99);
        }
        Self { columns, fit: Fit::of(&blocks.iter().collect::<Vec<_>>(), width), least_share }
    }

    /// Returns each column with large residuals, and the column that weighs most in its prediction.
    pub fn departures(&self, rows: &[Vec<f64>]) -> Vec<(usize, usize)> {
        let residuals: Matrix =
            rows.iter().map(|row| self.fit.residuals(&scores(&self.columns, row))).collect();
        let departure = |(index, column): (usize, &Column)| {
            let weights = &self.fit.precision[index];
            let others = (0..weights.len()).filter(|other| *other != index);
            let partner = others.max_by(|a, b| weights[*a].abs().total_cmp(&weights[*b].abs()))?;
            let covered = (rows.iter().zip(&residuals))
                .filter(|(row, _)| self.columns[partner].covers(row[partner]));
            let residuals: Vec<_> = covered.map(|(_, residuals)| residuals[index]).collect();
            self.is_left(column, &residuals).then_some((index, partner))
        };
        self.columns.iter().enumerate().filter_map(departure).collect()
    }

    fn is_left(&self, column: &Column, residuals: &[f64]) -> bool {
        let least = MIN_RESIDUAL.max(self.least_share * column.mean.abs() / column.spread);
        let independent_share = (1.0 - column.autocorrelation) / (1.0 + column.autocorrelation);
        column.usual_residual < MAX_UNEXPLAINED
            && STRETCHES.into_iter().any(|length| {
                let ratio = RATIO + ERRORS / (length as f64 * independent_share).sqrt();
                let threshold = (ratio * column.usual_residual).max(least);
                let weights =
                    residuals.iter().map(|residual| (residual / threshold).powi(2).min(MAX_WEIGHT));
                means(&prefix_sums(weights), length).any(|mean| mean > 1.0)
            })
    }
}
