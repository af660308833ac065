//! A small fuzzer for parsers. A parser may accept or reject each input, but must never panic.
//!
//! The fuzzer is our own because it mutates valid samples, is seeded, and needs no new dependency.

use std::{env, ops::Range};

use rand::{Rng, SeedableRng, rngs::SmallRng, seq::IndexedRandom};

/// The environment variable that sets how many mutants each test tries.
const ROUNDS_VARIABLE: &str = "PLIMSOLL_FUZZ_ROUNDS";
const DEFAULT_ROUNDS: u64 = 300;

const MAX_EDITS_PER_MUTANT: i32 = 3;
/// How many bytes one edit may replace.
const EDIT_LENGTHS: Range<usize> = 0..4;
/// How many times an edit may repeat the bytes that it replaces.
const REPEAT_COUNTS: Range<usize> = 2..20;

/// Fragments that parsers tend to get wrong: extreme numbers, empty values, and syntax.
const EDGE_CASES: [&str; 24] = [
    "",
    "0",
    "-1",
    "1e308",
    "1e-320",
    "NaN",
    "inf",
    "4294967295",
    "9223372036854775807",
    "18446744073709551615",
    "null",
    "[]",
    "{}",
    "\"",
    "\\",
    "#",
    ",",
    "(",
    "%",
    ".",
    "\n",
    "\0",
    "é",
    "\u{feff}",
];

/// Passes many mutants of a valid `sample` to `accepts`, which parses one and returns whether it
/// was valid. Every run tries the same mutants.
///
/// # Panics
///
/// Panics if the sample itself is rejected, or if the mutants are all accepted or all rejected. The
/// test would then prove nothing.
pub fn run(sample: &[u8], accepts: impl Fn(&[u8]) -> bool) {
    assert!(accepts(sample), "the sample itself is refused");

    let rounds = match env::var(ROUNDS_VARIABLE) {
        Ok(text) => text.parse().unwrap(),
        Err(_) => DEFAULT_ROUNDS,
    };

    let mut accepted = 0;
    for seed in 0..rounds {
        if accepts(&mutate(sample, seed)) {
            accepted += 1;
        }
    }

    assert!(
        0 < accepted && accepted < rounds,
        "{accepted} of {rounds} were accepted"
    );
}

/// Does what [`run`] does, for a parser of text. Invalid UTF-8 becomes replacement characters.
pub fn run_text(sample: &str, accepts: impl Fn(&str) -> bool) {
    run(sample.as_bytes(), |bytes| {
        accepts(&String::from_utf8_lossy(bytes))
    });
}

/// Returns a copy of `sample` with a few short ranges replaced.
fn mutate(sample: &[u8], seed: u64) -> Vec<u8> {
    let mut rng = SmallRng::seed_from_u64(seed);
    let mut mutant = sample.to_vec();

    let edit_count = rng.random_range(1..=MAX_EDITS_PER_MUTANT);
    for _ in 0..edit_count {
        let start = choose_edit_start(&mutant, &mut rng);
        let length = rng.random_range(EDIT_LENGTHS);
        let end = mutant.len().min(start + length);

        let replacement = choose_replacement(&mutant[start..end], &mut rng);
        mutant.splice(start..end, replacement);
    }
    mutant
}

/// Picks the position of a digit half of the time, and any position otherwise.
fn choose_edit_start(bytes: &[u8], rng: &mut SmallRng) -> usize {
    let any_position = rng.random_range(0..=bytes.len());
    let digit_positions: Vec<usize> = (0..bytes.len())
        .filter(|&position| bytes[position].is_ascii_digit())
        .collect();

    if let Some(&digit_position) = digit_positions.choose(rng)
        && rng.random::<bool>()
    {
        digit_position
    } else {
        any_position
    }
}

/// Returns random bytes, a repetition of the original, or, half of the time, an edge case.
fn choose_replacement(original: &[u8], rng: &mut SmallRng) -> Vec<u8> {
    match rng.random_range(0..4) {
        0 => original.iter().map(|_| rng.random()).collect(),
        1 => original.repeat(rng.random_range(REPEAT_COUNTS)),
        _ => EDGE_CASES.choose(rng).unwrap().as_bytes().to_vec(),
    }
}
