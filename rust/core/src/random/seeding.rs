//! Seeding and tie-breaking that are identical on every machine and for any thread count.

use std::ops::Range;

use rand::SeedableRng;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::names::NameList;

/// The pseudorandom number generator of every seeded computation.
pub type RandomGenerator = rand_xoshiro::Xoshiro256PlusPlus;

/// Computes a seeded, portable hash of `name`.
pub fn hash_name(seed: u64, name: &str) -> u64 {
    xxh3_64_with_seed(name.as_bytes(), seed)
}

/// Creates the generator of one independent `stream` of `seed`, such as a colony's, a chain's or a replicate's.
pub fn create_generator(seed: u64, stream: u64) -> RandomGenerator {
    RandomGenerator::seed_from_u64(xxh3_64_with_seed(&stream.to_le_bytes(), seed))
}

/// Sorts the indices in `rows` by a seeded hash of their `names`.
///
/// Ties that a kernel breaks by position in this order depend neither on the input's row order nor on the
/// alphabetical order of the names.
pub fn order_by_name_hash(seed: u64, names: &NameList, rows: Range<usize>) -> Vec<usize> {
    let mut hashed_rows: Vec<_> = rows.map(|row| (hash_name(seed, &names[row]), row)).collect();
    hashed_rows.sort_unstable_by(|&(first_hash, first_row), &(second_hash, second_row)| {
        first_hash.cmp(&second_hash).then_with(|| names[first_row].cmp(&names[second_row]))
    });
    hashed_rows.into_iter().map(|(_, row)| row).collect()
}
