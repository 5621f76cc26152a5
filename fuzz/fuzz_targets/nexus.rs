//! The NEXUS parser must not panic on any text, and every tree that it accepts must round-trip as Newick.

#![no_main]

use cellkin_core::tree::newick;
use cellkin_fuzz::assert_round_trip;

/// The prefixes let short inputs reach the commands of each block.
const PREFIXES: [&str; 4] = [
    "",
    "#NEXUS begin trees;",
    "#NEXUS begin trees; translate",
    "#NEXUS begin taxa; taxlabels a 2 'c d'; end; begin trees; translate 1 a, x 7; tree t =",
];

libfuzzer_sys::fuzz_target!(|text: &str| {
    for prefix in PREFIXES {
        for named_tree in newick::parse_nexus(&format!("{prefix}{text}")).iter().flatten() {
            assert_round_trip(&named_tree.tree);
        }
    }
});
