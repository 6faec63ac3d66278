/// A median, with the narrowest interval between order statistics that holds the true one 95% of the time.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Estimate {
    pub median: f64,
    /// `None` with fewer than six values.
    pub interval: Option<[f64; 2]>,
    pub rounds: usize,
}

impl std::fmt::Display for Estimate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&rounded(self.median))?;
        self.interval.map_or(Ok(()), |[low, high]| write!(f, " ({} to {})", rounded(low), rounded(high)))
    }
}

pub fn estimate(values: impl IntoIterator<Item = f64>) -> Option<Estimate> {
    let mut values: Vec<_> = values.into_iter().filter(|value| value.is_finite()).collect();
    values.sort_by(f64::total_cmp);
    let count = values.len();
    let median = values.get(count / 2)?.midpoint(values[(count - 1) / 2]);
    // The number of values below the true median is binomial.
    let (mut chance, mut tail, mut interval) = (0.5f64.powi(count as i32), 0.0, None);
    for rank in 0..count / 2 {
        tail += chance;
        if tail > 0.025 {
            break;
        }
        interval = Some([values[rank], values[count - 1 - rank]]);
        chance *= (count - rank) as f64 / (rank + 1) as f64;
    }
    Some(Estimate { median, interval, rounds: count })
}

/// Three significant digits.
pub fn rounded(value: f64) -> String {
    let decimals = if value == 0.0 { 0 } else { (2 - value.abs().log10().floor() as i32).clamp(0, 6) };
    format!("{value:.*}", decimals as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn intervals_use_the_ranks_of_the_sign_test() {
        let of = |count: u8| estimate((1..=count).map(f64::from)).unwrap();
        assert_eq!(
            [5, 6, 10, 20].map(|count| of(count).interval),
            [None, Some([1.0, 6.0]), Some([2.0, 9.0]), Some([6.0, 15.0])]
        );
        assert_eq!((of(6).median, of(7).median), (3.5, 4.0));
    }

    #[test]
    fn intervals_cover_the_median_of_a_skewed_distribution() {
        let mut random = fastrand::Rng::with_seed(1);
        let covers = |_: &u32| {
            estimate((0..10).map(|_| -random.f64().ln()))
                .unwrap()
                .interval
                .is_some_and(|[low, high]| (low..=high).contains(&2f64.ln()))
        };
        assert!((9700..9860).contains(&(0..10_000).filter(covers).count()));
    }
}
