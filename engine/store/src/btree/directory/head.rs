use crate::bytes::{leading_bytes, leading_word};

/// A key after the common prefix, padded with zeros, and in the last byte its length plus one. Heads order as keys do.
pub trait Head: bytemuck::Pod + Send + Sync {
    const GREATEST: Self;

    fn of(suffix: &[u8]) -> Self;
    fn is_below(&self, other: &Self) -> bool;
    /// The least head above this one, if there is any.
    fn next(self) -> Self;
}

impl Head for u64 {
    const GREATEST: Self = Self::MAX;

    #[inline(always)]
    fn of(suffix: &[u8]) -> Self {
        leading_word(suffix) & !0xff | (suffix.len().min(size_of::<Self>()) + 1) as u64
    }

    #[inline(always)]
    fn is_below(&self, other: &Self) -> bool {
        self < other
    }

    #[inline(always)]
    fn next(self) -> Self {
        self.saturating_add(1)
    }
}

impl<const WORDS: usize> Head for [u128; WORDS]
where
    Self: bytemuck::Pod,
{
    const GREATEST: Self = [u128::MAX; WORDS];

    #[inline(always)]
    fn of(suffix: &[u8]) -> Self {
        let mut head: Self = std::array::from_fn(|word| suffix.get(16 * word..).map_or(0, leading_bytes));
        head[WORDS - 1] = head[WORDS - 1] & !0xff | (suffix.len().min(size_of::<Self>()) + 1) as u128;
        head
    }

    #[inline(always)]
    fn is_below(&self, other: &Self) -> bool {
        self.iter().zip(other).rev().fold(false, |by_the_rest, (a, b)| (a < b) | ((a == b) & by_the_rest))
    }

    #[inline(always)]
    fn next(mut self) -> Self {
        self[WORDS - 1] = self[WORDS - 1].saturating_add(1);
        self
    }
}
