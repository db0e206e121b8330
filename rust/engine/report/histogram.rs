//! How long a stage has taken, over all the proofs of a kind.

#[derive(Clone, Debug, Default)]
pub struct Histogram {
    /// For each of the bounds, how many times did not exceed it.
    pub within: [u64; Self::BOUNDS.len()],
    pub count: u64,
    pub seconds: f64,
}

impl Histogram {
    /// In seconds. They run from a WinningPoSt's stages to a WindowPoSt's deadline, and are finest around a sealing proof.
    pub const BOUNDS: [f64; 18] =
        [0.01, 0.03, 0.1, 0.25, 0.5, 1.0, 2.0, 5.0, 7.5, 10.0, 12.5, 15.0, 20.0, 30.0, 60.0, 120.0, 300.0, 1800.0];

    pub fn add(&mut self, seconds: f64) {
        self.within.iter_mut().zip(Self::BOUNDS).for_each(|(count, bound)| *count += u64::from(seconds <= bound));
        self.count += 1;
        self.seconds += seconds;
    }
}
