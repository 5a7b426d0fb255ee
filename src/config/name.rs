//! The form of the names that users give to caches, sources and groups.

/// Whether it is lower-case letters and digits, with single `separators` between them.
pub fn is_plain(name: &str, separators: &[char]) -> bool {
    name.split(separators).all(|part| {
        !part.is_empty() && part.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit())
    })
}
