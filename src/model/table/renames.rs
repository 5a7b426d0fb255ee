//! The columns of one table that have been renamed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Each column's present name, by an earlier one in lower case.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Renames(BTreeMap<String, String>);

impl Renames {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn present_name(&self, earlier: &str) -> Option<&str> {
        self.0.get(&earlier.to_lowercase()).map(String::as_str)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&String, &String)> {
        self.0.iter()
    }

    /// Adds the renames of one statement, which all happen at once.
    pub fn then(&mut self, later: &Self) {
        for present in self.0.values_mut() {
            *present = later.present_name(present).unwrap_or(present).into();
        }
        self.0.extend(later.0.clone());
        self.0.retain(|earlier, present| *earlier != present.to_lowercase());
    }

    /// Keeps those whose earlier names are wanted.
    pub fn retain(&mut self, mut is_wanted: impl FnMut(&str) -> bool) {
        self.0.retain(|earlier, _| is_wanted(earlier));
    }
}

impl FromIterator<(String, String)> for Renames {
    fn from_iter<I: IntoIterator<Item = (String, String)>>(pairs: I) -> Self {
        Self(pairs.into_iter().collect())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn every_name_that_a_column_has_had_leads_to_its_present_one(
            names in prop::collection::vec("[a-dA-D]", 2..8)
        ) {
            let (mut renames, present) = (Renames::default(), &names[names.len() - 1]);
            for pair in names.windows(2) {
                renames.then(&[(pair[0].to_lowercase(), pair[1].clone())].into_iter().collect());
            }
            for name in &names {
                let expected = (!name.eq_ignore_ascii_case(present)).then_some(present.as_str());
                prop_assert_eq!(renames.present_name(name), expected);
            }
        }
    }
}
