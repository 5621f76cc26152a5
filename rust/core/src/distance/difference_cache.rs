//! Memoizes the expected difference in colocalized fraction between two classes of counts.
//!
//! Small counts recur in every colony, so their distributions and differences are cached for the whole process.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LazyLock, OnceLock};

use rustc_hash::FxHashMap;

use super::fraction_distribution::FractionDistribution;

/// The index of an entry in a lower triangle that includes the diagonal, for `column <= row`.
#[inline]
const fn compute_triangular_index(row: u32, column: u32) -> usize {
    row as usize * (row as usize + 1) / 2 + column as usize
}

/// Distributions are shared for totals below this limit. If all occurred, they would take about 55 MB.
const SHARED_DISTRIBUTION_LIMIT: u32 = 400;
/// Differences are cached for totals below this limit. If all occurred, they would take about 50 MB.
const CACHED_DIFFERENCE_LIMIT: u32 = 100;
/// The class of a total below [`SHARED_DISTRIBUTION_LIMIT`] is the triangular index of (total, colocalized).
const SHARED_CLASS_COUNT: usize = compute_triangular_index(SHARED_DISTRIBUTION_LIMIT, 0);
const CACHED_CLASS_COUNT: usize = compute_triangular_index(CACHED_DIFFERENCE_LIMIT, 0);

static SHARED_DISTRIBUTIONS: [OnceLock<Box<FractionDistribution>>; SHARED_CLASS_COUNT] =
    [const { OnceLock::new() }; SHARED_CLASS_COUNT];
/// The bits of the difference of each pair of classes, by triangular index; 0 until it is first computed.
/// Pages that contain only zeros occupy no physical memory.
static CACHED_DIFFERENCES: LazyLock<Vec<AtomicU32>> = LazyLock::new(|| {
    vec![0; compute_triangular_index(CACHED_CLASS_COUNT as u32, 0)].into_iter().map(AtomicU32::new).collect()
});

/// Assigns classes to the counts of one colony, and owns the distributions of its large counts.
pub struct DifferenceCache {
    cached_differences: &'static [AtomicU32],
    large_classes: FxHashMap<(u32, u32), u32>,
    /// The distribution of each class from [`SHARED_CLASS_COUNT`] on.
    large_distributions: Vec<FractionDistribution>,
}

impl DifferenceCache {
    pub fn new() -> Self {
        Self {
            cached_differences: &CACHED_DIFFERENCES,
            large_classes: FxHashMap::default(),
            large_distributions: Vec::new(),
        }
    }

    #[inline(always)]
    pub fn assign_class(&mut self, total: u32, colocalized: u32) -> u32 {
        if total < SHARED_DISTRIBUTION_LIMIT {
            return compute_triangular_index(total, colocalized.min(total)) as u32;
        }
        self.assign_large_class(total, colocalized)
    }

    #[cold]
    fn assign_large_class(&mut self, total: u32, colocalized: u32) -> u32 {
        *self.large_classes.entry((total, colocalized)).or_insert_with(|| {
            self.large_distributions.push(FractionDistribution::from_counts(total, colocalized));
            (SHARED_CLASS_COUNT + self.large_distributions.len() - 1) as u32
        })
    }

    /// Returns the expected absolute difference between the colocalized fractions of two classes.
    #[inline]
    pub fn get_difference(&self, first_class: u32, second_class: u32) -> f32 {
        let low_class = first_class.min(second_class);
        let high_class = first_class.max(second_class);
        let entry = self.cached_differences.get(compute_triangular_index(high_class, low_class));
        match entry.map(|bits| bits.load(Relaxed)) {
            None | Some(0) => self.compute_difference(low_class, high_class),
            Some(bits) => f32::from_bits(bits),
        }
    }

    #[cold]
    fn compute_difference(&self, low_class: u32, high_class: u32) -> f32 {
        let difference =
            self.get_distribution(low_class).compute_expected_difference(self.get_distribution(high_class));
        if let Some(bits) = self.cached_differences.get(compute_triangular_index(high_class, low_class)) {
            bits.store(difference.to_bits(), Relaxed);
        }
        difference
    }

    fn get_distribution(&self, class: u32) -> &FractionDistribution {
        let Some(shared) = SHARED_DISTRIBUTIONS.get(class as usize) else {
            return &self.large_distributions[class as usize - SHARED_CLASS_COUNT];
        };
        shared.get_or_init(|| {
            // Invert the triangular index.
            let total = ((8 * class + 1).isqrt() - 1) / 2;
            let colocalized = class - compute_triangular_index(total, 0) as u32;
            Box::new(FractionDistribution::from_counts(total, colocalized))
        })
    }
}
