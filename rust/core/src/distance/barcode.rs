//! The barcode distance of Frieda et al. (2017).
//!
//! A *class* is an integer that identifies a pair of counts (total, colocalized).

use std::ops::Range;

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::difference_cache::DifferenceCache;
use crate::simd::{fast_min, multiversioned};

/// A colony gets a dense table of differences only if it has at least this many rows.
const MIN_TABLE_ROW_COUNT: usize = 64;
/// The maximum side length of a dense table.
const MAX_TABLE_CLASS_COUNT: usize = 4096;

/// Transcript counts, transposed to sites by rows.
pub struct BarcodeProfiles {
    /// The number of cells. The founder has this row index, but is not stored.
    row_count: usize,
    totals: Vec<f32>,
    classes: Vec<u32>,
    /// The class of the founder in comparison with each entry: the same total, with every transcript colocalized.
    founder_classes: Vec<u32>,
    lookup: DifferenceLookup,
}

/// The source of the expected difference between two classes.
enum DifferenceLookup {
    Cache(DifferenceCache),
    /// A square table over the colony's classes, which are renumbered from 0.
    Table {
        class_count: usize,
        differences: Vec<f32>,
    },
}

impl BarcodeProfiles {
    /// Encodes the given `rows` of the matrices `total` and `colocalized`.
    pub fn new(total: &[u32], colocalized: &[u32], site_count: usize, rows: &[u32]) -> Self {
        let row_count = rows.len();
        let mut cache = DifferenceCache::new();
        let mut totals = vec![0.0; site_count * row_count];
        let mut classes = vec![0; site_count * row_count];
        let mut founder_classes = vec![0; site_count * row_count];
        for (row, &source_row) in rows.iter().enumerate() {
            let source_entries = source_row as usize * site_count..(source_row as usize + 1) * site_count;
            let counts = total[source_entries.clone()].iter().zip(&colocalized[source_entries]);
            for (site, (&total, &colocalized)) in counts.enumerate() {
                let entry = site * row_count + row;
                totals[entry] = total as f32;
                classes[entry] = cache.assign_class(total, colocalized);
                founder_classes[entry] = cache.assign_class(total, total);
            }
        }
        let mut profiles =
            Self { row_count, totals, classes, founder_classes, lookup: DifferenceLookup::Cache(cache) };
        if row_count >= MIN_TABLE_ROW_COUNT {
            profiles.tabulate_differences();
        }
        profiles
    }

    /// Switches to a dense table, if it has fewer entries than there are comparisons between the cells.
    fn tabulate_differences(&mut self) {
        let DifferenceLookup::Cache(cache) = &self.lookup else { return };
        let mut table_indices = FxHashMap::default();
        let mut distinct_classes = Vec::new();
        let mut renumber_classes = |classes: &[u32]| -> Vec<u32> {
            let assign_index = |&class: &u32| {
                *table_indices.entry(class).or_insert_with(|| {
                    distinct_classes.push(class);
                    distinct_classes.len() as u32 - 1
                })
            };
            classes.iter().map(assign_index).collect()
        };
        let classes = renumber_classes(&self.classes);
        let founder_classes = renumber_classes(&self.founder_classes);
        let class_count = distinct_classes.len();
        let comparison_count = self.classes.len() * self.row_count / 2;
        if class_count == 0
            || class_count > MAX_TABLE_CLASS_COUNT
            || class_count * class_count > comparison_count
        {
            return;
        }
        let mut differences = vec![0.0; class_count * class_count];
        differences.par_chunks_mut(class_count).zip(&distinct_classes).for_each(|(table_row, &first)| {
            for (difference, &second) in table_row.iter_mut().zip(&distinct_classes) {
                *difference = cache.get_difference(first, second);
            }
        });
        self.classes = classes;
        self.founder_classes = founder_classes;
        self.lookup = DifferenceLookup::Table { class_count, differences };
    }

    /// Adds the weighted differences and the weights of `sites`, between `row` and the first `sums.len()` rows.
    pub fn accumulate_terms(&self, row: usize, sites: Range<usize>, sums: &mut [f32], weights: &mut [f32]) {
        let column_count = sums.len();
        for site_offset in sites.map(|site| site * self.row_count) {
            let totals = &self.totals[site_offset..][..column_count];
            let classes = &self.classes[site_offset..][..column_count];
            if row == self.row_count {
                for (column, &founder_class) in
                    self.founder_classes[site_offset..][..column_count].iter().enumerate()
                {
                    sums[column] += totals[column] * self.get_difference(founder_class, classes[column]);
                    weights[column] += totals[column];
                }
                continue;
            }
            let row_total = self.totals[site_offset + row];
            let row_class = self.classes[site_offset + row];
            match &self.lookup {
                DifferenceLookup::Table { .. } if row_total == 0.0 => {}
                DifferenceLookup::Table { class_count, differences } => {
                    let differences = &differences[row_class as usize * class_count..][..*class_count];
                    accumulate_from_table(differences, row_total, totals, classes, sums, weights);
                }
                DifferenceLookup::Cache(cache) => {
                    for column in 0..column_count {
                        let weight = fast_min(row_total, totals[column]);
                        sums[column] += weight * cache.get_difference(row_class, classes[column]);
                        weights[column] += weight;
                    }
                }
            }
        }
    }

    #[inline]
    fn get_difference(&self, first_class: u32, second_class: u32) -> f32 {
        match &self.lookup {
            DifferenceLookup::Cache(cache) => cache.get_difference(first_class, second_class),
            DifferenceLookup::Table { class_count, differences } => {
                differences[first_class as usize * class_count + second_class as usize]
            }
        }
    }
}

multiversioned!(
    /// Adds the terms of one site. `differences` is the table row of the class of the matrix row.
    fn accumulate_from_table(
        differences: &[f32],
        row_total: f32,
        totals: &[f32],
        classes: &[u32],
        sums: &mut [f32],
        weights: &mut [f32],
    ) {
        // Clamping the index eliminates a bounds check, which would prevent vectorization.
        let Some(max_class) = differences.len().checked_sub(1) else { return };
        for (((sum, weight_sum), &total), &class) in sums.iter_mut().zip(weights).zip(totals).zip(classes) {
            let weight = fast_min(row_total, total);
            *sum += weight * differences[max_class.min(class as usize)];
            *weight_sum += weight;
        }
    }
);
