//! When the rows behind some work were committed, so that each row's lag can be counted.

use crate::base::time::Time;

/// Each commit's time, and how many rows it had.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Commits(Vec<(Time, u64)>);

impl Commits {
    pub fn at(time: Time, rows: u64) -> Self {
        Self(vec![(time, rows)])
    }

    pub fn add(&mut self, time: Time, rows: u64) {
        match self.0.last_mut() {
            Some((last, earlier_rows)) if *last == time => *earlier_rows += rows,
            _ => self.0.push((time, rows)),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (Time, u64)> {
        self.0.iter().copied()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Gives all the rows one time.
    pub fn move_to(&mut self, time: Time) {
        if !self.is_empty() {
            *self = Self::at(time, self.iter().map(|(_, rows)| rows).sum());
        }
    }

    /// The memory that the list fills.
    pub fn bytes(&self) -> usize {
        size_of_val(self.0.as_slice())
    }
}

impl FromIterator<(Time, u64)> for Commits {
    fn from_iter<I: IntoIterator<Item = (Time, u64)>>(commits: I) -> Self {
        let mut all = Self::default();
        commits.into_iter().for_each(|(time, rows)| all.add(time, rows));
        all.0.shrink_to_fit();
        all
    }
}
