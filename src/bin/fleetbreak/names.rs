//! Names that a person may have meant.

const MOST_SUGGESTED: usize = 3;
/// Shorter names are one letter apart by chance.
const SHORTEST_MISSPELT: usize = 5;

/// The `known` names that differ from `name` only in case, in punctuation or by one letter.
pub fn near<'a>(name: &str, known: &'a [String]) -> Vec<&'a str> {
    let (letters, digits) = essence(name);
    let slips = |theirs: &str| usize::from(letters.len().max(theirs.len()) >= SHORTEST_MISSPELT);
    let is_near = |other: &&str| {
        let (their_letters, their_digits) = essence(other);
        // `shard-1` is no slip for `shard-2`.
        *other != name
            && digits == their_digits
            && strsim::osa_distance(&letters, &their_letters) <= slips(&their_letters)
    };
    known.iter().map(String::as_str).filter(is_near).take(MOST_SUGGESTED).collect()
}

/// Its letters in lower case, and its digits.
fn essence(name: &str) -> (String, String) {
    name.to_lowercase().chars().filter(|c| c.is_alphanumeric()).partition(|c| c.is_alphabetic())
}
