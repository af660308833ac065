//! Seeded mutations of good input. Every parser must take or refuse each, and never panic.

use rand::{Rng, SeedableRng, rngs::SmallRng, seq::IndexedRandom};

/// Sets how many mutations each test tries.
const ROUNDS: &str = "PLIMSOLL_FUZZ_ROUNDS";
const AWKWARD: [&str; 24] = [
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

/// Gives `accepts` each mutation. Some must pass and some fail, or nothing was tested.
pub fn run(good: &[u8], accepts: impl Fn(&[u8]) -> bool) {
    assert!(accepts(good), "the sample itself is refused");
    let rounds = std::env::var(ROUNDS).map_or(300, |rounds| rounds.parse().unwrap());
    let accepted = (0..rounds)
        .filter(|seed| accepts(&mutated(good, *seed)))
        .count() as u64;
    assert!(
        (1..rounds).contains(&accepted),
        "{accepted} of {rounds} were accepted"
    );
}

pub fn run_text(good: &str, accepts: impl Fn(&str) -> bool) {
    run(good.as_bytes(), |bytes| {
        accepts(&String::from_utf8_lossy(bytes))
    });
}

fn mutated(good: &[u8], seed: u64) -> Vec<u8> {
    let (mut random, mut bytes) = (SmallRng::seed_from_u64(seed), good.to_vec());
    for _ in 0..random.random_range(1..=3) {
        let digits: Vec<_> = (0..bytes.len())
            .filter(|at| bytes[*at].is_ascii_digit())
            .collect();
        let anywhere = random.random_range(0..=bytes.len());
        let start = digits
            .choose(&mut random)
            .copied()
            .filter(|_| random.random())
            .unwrap_or(anywhere);
        let end = bytes.len().min(start + random.random_range(0..4));
        let new = match random.random_range(0..4) {
            0 => (start..end).map(|_| random.random()).collect(),
            1 => bytes[start..end].repeat(random.random_range(2..20)),
            _ => AWKWARD.choose(&mut random).unwrap().as_bytes().to_vec(),
        };
        bytes.splice(start..end, new);
    }
    bytes
}
