//! Pippenger's bucket method. Affine additions share one inversion (Montgomery's batch inversion), and so take
//! 6 multiplications each, where blst's take 10.

use ff::Field;
use group::prime::PrimeCurve;
use rayon::prelude::*;

use super::steps::pause;

/// A finite point, and its scalar in little-endian order.
pub type Term<'a, P> = (&'a <P as PrimeCurve>::Affine, &'a [u8; 32]);

/// A scalar's 255 bits, and the carry out of the top window.
const BITS: usize = 256;
/// The relative times of adding a base, and of folding a bucket.
const ADD_COST: usize = 7;
const FOLD_COST: usize = 28;
const MAX_BATCH: usize = 512;
/// A thread adds about this many bases in a step, so a longer MSM is best made in pieces of this length.
pub const STEP_BASES: usize = 1 << 20;

/// The sum of the terms numbered below `len`. The two closures convert between a point and its coordinates.
pub async fn msm<'a, P: PrimeCurve, F: Field>(
    len: usize,
    term: impl Fn(usize) -> Term<'a, P> + Sync,
    coordinates: impl Fn(&P::Affine) -> (F, F) + Sync,
    to_point: impl Fn(F, F) -> P::Affine + Sync,
) -> P {
    let cost = |&width: &usize| BITS.div_ceil(width) * (ADD_COST * len + (FOLD_COST << (width - 1)));
    let width = (8..=20).min_by_key(cost).expect("there are widths");
    let window = |window: usize| {
        let mut buckets = Buckets::<P, _, _>::new(1 << (width - 1), &to_point);
        for (point, scalar) in (0..len).map(&term) {
            let digit = signed_digit(scalar, window * width, width);
            if digit != 0 {
                let (x, y) = coordinates(point);
                buckets.add(digit.unsigned_abs() as usize - 1, x, y, digit < 0);
            }
        }
        buckets.weighted_sum()
    };
    let windows: Vec<usize> = (0..BITS.div_ceil(width)).collect();
    let mut sums: Vec<P> = Vec::new();
    for step in windows.chunks(rayon::current_num_threads() * (STEP_BASES / len.max(1)).max(1)) {
        pause().await;
        sums.par_extend(step.par_iter().copied().with_max_len(1).map(window));
    }
    sums.iter().rev().fold(P::identity(), |sum, part| (0..width).fold(sum, |sum, _| sum.double()) + part)
}

/// Booth recoding: a window's top bit counts as negative and is added to the next window, so each digit can be read
/// alone, with no carry.
fn signed_digit(scalar: &[u8; 32], first_bit: usize, width: usize) -> i32 {
    let below = first_bit.saturating_sub(1);
    let word = scalar[below / 8..].iter().take(4).rev().fold(0, |word, &byte| word << 8 | u32::from(byte));
    let bits = (word >> (below % 8) << u32::from(first_bit == 0)) & ((2 << width) - 1);
    ((bits + 1) >> 1) as i32 - (bits >> width << width) as i32
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Empty,
    Idle,
    InBatch,
}

struct Buckets<P, F, ToPoint> {
    to_point: ToPoint,
    states: Vec<State>,
    sums: Vec<(F, F)>,
    /// For each bucket, the sum of the points that a batch could not take, such as a second point for that bucket.
    overflow: Vec<P>,
    batch: Vec<Addition<F>>,
    batch_size: usize,
}

struct Addition<F> {
    bucket: usize,
    x: F,
    y: F,
    is_negative: bool,
    /// The denominator of the addition's slope, and the product of the batch's earlier denominators.
    dx: F,
    product_before: F,
}

impl<P: PrimeCurve, F: Field, ToPoint: Fn(F, F) -> P::Affine> Buckets<P, F, ToPoint> {
    fn new(count: usize, to_point: ToPoint) -> Self {
        Self {
            to_point,
            states: vec![State::Empty; count],
            sums: vec![(F::ZERO, F::ZERO); count],
            overflow: vec![P::identity(); count],
            batch: Vec::new(),
            batch_size: MAX_BATCH.min(count / 4),
        }
    }

    fn add(&mut self, bucket: usize, x: F, y: F, is_negative: bool) {
        match self.states[bucket] {
            State::Empty => {
                self.states[bucket] = State::Idle;
                self.sums[bucket] = (x, if is_negative { -y } else { y });
            }
            State::InBatch => self.overflow[bucket] += (self.to_point)(x, if is_negative { -y } else { y }),
            State::Idle => {
                self.states[bucket] = State::InBatch;
                self.batch.push(Addition { bucket, x, y, is_negative, dx: F::ZERO, product_before: F::ZERO });
                if self.batch.len() == self.batch_size {
                    self.finish_batch();
                }
            }
        }
    }

    /// The arithmetic uses assigning operators, because blst works through pointers and the other operators copy.
    fn finish_batch(&mut self) {
        // This loop only copies the buckets' sums, so that the cache misses for many buckets overlap. The copies
        // are held in the two fields that the next loop computes.
        for addition in &mut self.batch {
            (addition.dx, addition.product_before) = self.sums[addition.bucket];
            self.states[addition.bucket] = State::Idle;
        }
        let mut product = F::ONE;
        for Addition { x, dx, product_before, .. } in &mut self.batch {
            *product_before = product;
            *dx -= &*x;
            product *= &*dx;
        }
        let Some(mut inverse) = Option::<F>::from(product.invert()) else {
            return self.add_batch_to_overflow();
        };
        for Addition { bucket, x, y, is_negative, dx, product_before: slope } in self.batch.iter_mut().rev() {
            let (sum_x, sum_y) = &mut self.sums[*bucket];
            let subtract_y = |from: &mut F| if *is_negative { *from += &*y } else { *from -= &*y };
            *slope *= &inverse;
            inverse *= &*dx;
            subtract_y(sum_y);
            *slope *= &*sum_y;
            let mut new_x = slope.square();
            new_x -= &*sum_x;
            new_x -= &*x;
            *sum_y = *x;
            *sum_y -= &new_x;
            *sum_y *= &*slope;
            subtract_y(sum_y);
            *sum_x = new_x;
        }
        self.batch.clear();
    }

    /// For a batch in which some point has the same x as its bucket's sum, so that the chord formula does not
    /// apply.
    fn add_batch_to_overflow(&mut self) {
        for Addition { bucket, x, y, is_negative, .. } in self.batch.drain(..) {
            self.overflow[bucket] += (self.to_point)(x, if is_negative { -y } else { y });
        }
    }

    /// The sum of (i + 1) * bucket i, by a running sum from the top.
    fn weighted_sum(mut self) -> P {
        self.finish_batch();
        let (mut running, mut total) = (P::identity(), P::identity());
        for ((state, (x, y)), overflow) in self.states.into_iter().zip(self.sums).zip(self.overflow).rev() {
            if state != State::Empty {
                running += (self.to_point)(x, y);
            }
            if !bool::from(overflow.is_identity()) {
                running += overflow;
            }
            total += running;
        }
        total
    }
}
