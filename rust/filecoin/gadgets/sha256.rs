//! SHA-256 as bellperson's gadget lays it out, a word at a time.
//!
//! The gadget allocates nothing where an operand is a constant, and negates for free, so each
//! word carries masks of its constant and its negated bits.

use crate::r1cs::{Fr, Writer};

const INITIAL: [u32; 8] = fractions_of_roots(2);
const ROUND_KEYS: [u32; 64] = fractions_of_roots(3);

/// The first 32 fractional bits of the `degree`-th roots of the first primes (FIPS 180-4).
const fn fractions_of_roots<const N: usize>(degree: u32) -> [u32; N] {
    let mut fractions = [0; N];
    let mut found = 0;
    let mut prime = 1u128;
    while found < N {
        prime += 1;
        let mut divisor = 2;
        while !prime.is_multiple_of(divisor) {
            divisor += 1;
        }
        if divisor == prime {
            let mut root = 0u128;
            let mut bit = 1 << 36;
            while bit > 0 {
                if (root | bit).pow(degree) <= prime << (32 * degree) {
                    root |= bit;
                }
                bit >>= 1;
            }
            fractions[found] = root as u32;
            found += 1;
        }
    }
    fractions
}

/// A bit's value is its variable's, flipped if it is negated. A constant's variable counts as zero.
#[derive(Clone, Copy, Default)]
pub struct Word {
    variables: u32,
    negated: u32,
    /// A mask of the bits that are variables and not constants.
    live: u32,
}

impl Word {
    pub fn constant(value: u32) -> Self {
        Self { variables: 0, negated: value, live: 0 }
    }

    pub fn allocated(value: u32) -> Self {
        Self { variables: value, negated: 0, live: !0 }
    }

    /// A field element's 32 bytes, whose top bit is a constant zero.
    pub fn of_element(value: Fr) -> [Self; 8] {
        let mut words =
            bytemuck::cast::<_, [u32; 8]>(value.to_bytes_le()).map(|word| Self::allocated(word.swap_bytes()));
        words[7].live = !0x80;
        words
    }

    fn value(self) -> u32 {
        self.variables ^ self.negated
    }

    fn map(self, shift: impl Fn(u32) -> u32) -> Self {
        Self { variables: shift(self.variables), negated: shift(self.negated), live: shift(self.live) }
    }

    fn rotated(self, by: u32) -> Self {
        self.map(|bits| bits.rotate_right(by))
    }

    fn not(self) -> Self {
        Self { negated: !self.negated, ..self }
    }

    /// A mask of the bits that are constants with this value.
    fn is(self, value: bool) -> u32 {
        !self.live & if value { self.negated } else { !self.negated }
    }

    /// The bits of `self` where the mask is set, and of `other` elsewhere.
    fn where_set(self, mask: u32, other: Self) -> Self {
        let pick = |ours: u32, theirs: u32| ours & mask | theirs & !mask;
        Self {
            variables: pick(self.variables, other.variables),
            negated: pick(self.negated, other.negated),
            live: pick(self.live, other.live),
        }
    }
}

/// A word, and which of its bits got new variables.
#[derive(Clone, Copy)]
struct Outcome {
    word: Word,
    fresh: u32,
}

impl Outcome {
    fn fresh(value: u32) -> Self {
        Self { word: Word::allocated(value), fresh: !0 }
    }

    fn not(self) -> Self {
        Self { word: self.word.not(), ..self }
    }

    fn unless(self, mask: u32, other: Self) -> Self {
        Self { word: other.word.where_set(mask, self.word), fresh: other.fresh & mask | self.fresh & !mask }
    }
}

/// Writes the bits of `value` that the mask has, lowest first.
#[inline]
fn write_masked(out: &mut Writer, value: u64, mut mask: u64) {
    while mask != 0 {
        let start = mask.trailing_zeros();
        let count = (mask >> start).trailing_ones();
        let run = u64::MAX >> (64 - count);
        out.bits(value >> start & run, count);
        mask &= !(run << start);
    }
}

fn xor(out: &mut Writer, a: Word, b: Word) -> Word {
    let word = Word { variables: a.variables ^ b.variables, negated: a.negated ^ b.negated, live: a.live | b.live };
    write_masked(out, word.variables.into(), (a.live & b.live).into());
    word
}

fn and(a: Word, b: Word) -> Outcome {
    let kept = |word| Outcome { word, fresh: 0 };
    Outcome::fresh(a.value() & b.value())
        .unless(a.is(true), kept(b))
        .unless(b.is(true), kept(a))
        .unless(a.is(false) | b.is(false), kept(Word::constant(0)))
}

fn or(a: Word, b: Word) -> Outcome {
    and(a.not(), b.not()).not()
}

/// SHA-256's Ch. The `unless` calls are the gadget's special cases for constant operands. The last call wins, so
/// they are in the reverse of the order in which the gadget tests them.
fn choose(out: &mut Writer, a: Word, b: Word, c: Word) -> Word {
    let mut result = Outcome::fresh(a.value() & b.value() | !a.value() & c.value());
    if a.live & b.live & c.live != !0 {
        result = result
            .unless(b.is(true), or(a, c))
            .unless(c.is(true), or(a.not(), b))
            .unless(c.is(false), and(a, b))
            .unless(b.is(false), and(a.not(), c))
            .unless(a.is(false), Outcome { word: c, fresh: 0 });
    }
    write_masked(out, result.word.variables.into(), result.fresh.into());
    result.word
}

/// SHA-256's Maj. Where no operand is a constant, the gadget allocates the majority and then `b & c`.
fn majority(out: &mut Writer, a: Word, b: Word, c: Word) -> Word {
    let both = b.value() & c.value();
    let general = a.live & b.live & c.live;
    let mut result = Outcome::fresh(a.value() & (b.value() | c.value()) | both);
    if general != !0 {
        result = result
            .unless(a.is(true), or(b, c))
            .unless(b.is(true), or(a, c))
            .unless(c.is(true), or(a, b))
            .unless(c.is(false), and(a, b))
            .unless(b.is(false), and(a, c))
            .unless(a.is(false), and(b, c));
    }
    write_masked(out, interleaved(result.word.variables, both), interleaved(result.fresh, general));
    result.word
}

fn interleaved(even: u32, odd: u32) -> u64 {
    let steps = [
        (16, 0x0000_ffff_0000_ffff),
        (8, 0x00ff_00ff_00ff_00ff),
        (4, 0x0f0f_0f0f_0f0f_0f0f),
        (2, 0x3333_3333_3333_3333),
        (1, 0x5555_5555_5555_5555),
    ];
    let spread = |bits: u32| steps.iter().fold(u64::from(bits), |bits, &(by, mask)| (bits | bits << by) & mask);
    spread(even) | spread(odd) << 1
}

/// Operands whose addition the gadget puts off until the sum is needed.
#[derive(Clone, Copy, Default)]
struct Sum {
    total: u64,
    operands: u32,
    live: u32,
}

impl Sum {
    fn plus(self, words: &[Word]) -> Self {
        let add = |sum: Self, word: &Word| Self {
            total: sum.total + u64::from(word.value()),
            operands: sum.operands + 1,
            live: sum.live | word.live,
        };
        words.iter().fold(self, add)
    }

    /// Allocates every bit that the sum could have.
    fn finish(self, out: &mut Writer) -> Word {
        if self.live == 0 {
            return Word::constant(self.total as u32);
        }
        out.bits(self.total, 32 + self.operands.next_power_of_two().ilog2());
        Word::allocated(self.total as u32)
    }
}

fn add(out: &mut Writer, words: &[Word]) -> Word {
    Sum::default().plus(words).finish(out)
}

fn sigma(out: &mut Writer, word: Word, first: u32, second: u32, third: Word) -> Word {
    let partial = xor(out, word.rotated(first), word.rotated(second));
    xor(out, partial, third)
}

fn compress(out: &mut Writer, state: [Word; 8], block: &[Word]) -> [Word; 8] {
    let mut w = [Word::default(); 64];
    w[..16].copy_from_slice(block);
    for i in 16..64 {
        let s0 = sigma(out, w[i - 15], 7, 18, w[i - 15].map(|bits| bits >> 3));
        let s1 = sigma(out, w[i - 2], 17, 19, w[i - 2].map(|bits| bits >> 10));
        w[i] = add(out, &[w[i - 16], s0, w[i - 7], s1]);
    }

    let [mut a, mut b, mut c, mut d, mut e, mut f, mut g, mut h] = state;
    let (mut next_a, mut next_e) = (Sum::default(), Sum::default());
    for i in 0..64 {
        if i > 0 {
            e = next_e.finish(out);
        }
        let s1 = sigma(out, e, 6, 11, e.rotated(25));
        let chosen = choose(out, e, f, g);
        let shared = Sum::default().plus(&[h, s1, chosen, Word::constant(ROUND_KEYS[i]), w[i]]);
        if i > 0 {
            a = next_a.finish(out);
        }
        let s0 = sigma(out, a, 2, 13, a.rotated(22));
        let most = majority(out, a, b, c);
        (next_a, next_e) = (shared.plus(&[s0, most]), shared.plus(&[d]));
        (h, g, f, d, c, b) = (g, f, e, c, b, a);
    }
    let of = |word| Sum::default().plus(&[word]);
    let sums = [next_a, of(b), of(c), of(d), next_e, of(f), of(g), of(h)];
    std::array::from_fn(|i| sums[i].plus(&[state[i]]).finish(out))
}

/// Pads and hashes the message, and packs the digest's low 254 bits into a variable.
pub fn hash(out: &mut Writer, mut message: Vec<Word>) -> Fr {
    let bits = message.len() as u32 * 32;
    message.push(Word::constant(1 << 31));
    message.resize((message.len() + 2).next_multiple_of(16) - 1, Word::constant(0));
    message.push(Word::constant(bits));
    let state = message.chunks(16).fold(INITIAL.map(Word::constant), |state, block| compress(out, state, block));
    let mut digest: [u8; 32] = bytemuck::cast(state.map(|word| word.value().swap_bytes()));
    digest[31] &= 0x3f;
    let packed = Fr::from_bytes_le(&digest).expect("254 bits are in the field");
    out.wide(packed);
    packed
}

/// The hash of a node of tree D.
pub fn hash_pair(out: &mut Writer, left: Fr, right: Fr) -> Fr {
    super::unpack(out, left);
    super::unpack(out, right);
    hash(out, [Word::of_element(left), Word::of_element(right)].concat())
}
