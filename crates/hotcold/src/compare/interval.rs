//! Estimates the true speed-up, with a confidence interval, from a few noisy ratios.

use std::f64::consts::FRAC_PI_2;

/// At 95%, one comparison in twenty would claim a difference that is not there.
pub const CONFIDENCE: f64 = 0.99;

#[derive(Clone, Copy)]
pub struct Speedup {
    pub estimate: f64,
    pub low: f64,
    pub high: f64,
}

impl Speedup {
    /// Student's interval around the geometric mean of two or more independent ratios.
    pub fn of(ratios: &[f64]) -> Self {
        let count = ratios.len() as f64;
        let mean = ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / count;
        let variance = ratios.iter().map(|ratio| (ratio.ln() - mean).powi(2)).sum::<f64>() / (count - 1.0);
        let margin = critical_value(ratios.len() - 1) * (variance / count).sqrt();
        Self { estimate: mean.exp(), low: (mean - margin).exp(), high: (mean + margin).exp() }
    }

    pub fn is_certain(self) -> bool {
        self.low > 1.0 || self.high < 1.0
    }
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}

/// Student's t for `CONFIDENCE`, by bisection. With t = √freedom · tan(angle), the angle's density is
/// proportional to cos^(freedom − 1), which has an exact integral.
fn critical_value(freedom: usize) -> f64 {
    let integral = |angle: f64| {
        let (sine, cosine) = angle.sin_cos();
        let (lowest, integral) = if freedom % 2 == 1 { (0, angle) } else { (1, sine) };
        (lowest + 2..freedom as i32).step_by(2).fold(integral, |integral, power| {
            (cosine.powi(power - 1) * sine + f64::from(power - 1) * integral) / f64::from(power)
        })
    };
    let wanted = CONFIDENCE * integral(FRAC_PI_2);
    let (mut low, mut high) = (0.0, FRAC_PI_2);
    for _ in 0..50 {
        let middle = (low + high) / 2.0;
        *if integral(middle) < wanted { &mut low } else { &mut high } = middle;
    }
    (freedom as f64).sqrt() * high.tan()
}

#[cfg(test)]
mod tests {
    use super::{Speedup, critical_value, median};

    #[test]
    fn critical_values_are_those_of_the_tables() {
        for (freedom, expected) in [(1, 63.657), (2, 9.925), (3, 5.841), (9, 3.250), (30, 2.750), (1000, 2.581)] {
            assert!((critical_value(freedom) - expected).abs() < 0.001, "{freedom}");
        }
    }

    #[test]
    fn noise_is_seldom_taken_for_a_difference_and_a_difference_is_found() {
        let mut state = 1u64;
        // Mostly within 3%, and now and then half as slow again.
        let mut time = || {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            let uniform = (state >> 40) as f64 / f64::from(1 << 24);
            if uniform > 0.98 { 1.5 } else { 1.0 + 0.03 * uniform }
        };
        let mut claims = |truth: f64| {
            (0..1000).filter(|_| Speedup::of(&[(); 10].map(|()| truth * time() / time())).is_certain()).count()
        };
        assert!(claims(1.0) <= 15);
        assert!(claims(1.3) >= 950);
    }

    #[test]
    fn the_median_of_an_even_number_lies_between() {
        assert_eq!((median([3.0, 1.0, 9.0]), median([4.0, 1.0, 2.0, 9.0])), (3.0, 3.0));
    }
}
