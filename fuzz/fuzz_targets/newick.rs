//! The parser must not panic on any text, and every tree that it accepts must round-trip through the writer.

#![no_main]

use cellkin_core::tree::newick;
use cellkin_fuzz::assert_round_trip;

libfuzzer_sys::fuzz_target!(|text: &str| {
    newick::parse_trees(text).iter().flatten().for_each(assert_round_trip);
});
