//! The former names of sources and callers, under which URLs, grants and records may still know them.
//!
//! Nothing stored is rewritten, so that a fleet can run the old config beside the new one.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use crate::config::{Diagnostics, Place, is_valid_name};

/// A list has to be looked for under each.
const MAX_ALIASES: usize = 8;

#[derive(Default)]
pub struct Aliases {
    pub sources: Renames,
    pub callers: Renames,
}

/// Its methods also take a longer name that starts with one of these, such as `PEER.AGENT` or `CALLER SUBJECT`.
#[derive(Default)]
pub struct Renames {
    present: HashMap<String, String>,
    former: HashMap<String, Vec<String>>,
}

impl Renames {
    pub fn compile<T>(
        defined: &BTreeMap<String, (Place, T)>,
        aliases_of: impl Fn(&T) -> &Vec<String>,
        errors: &mut Diagnostics,
    ) -> Self {
        let mut renames = Self::default();
        for (name, (place, entry)) in defined.iter().filter(|(_, (_, entry))| !aliases_of(entry).is_empty()) {
            let (aliases, place) = (aliases_of(entry), place.at("aliases"));
            if aliases.len() > MAX_ALIASES {
                errors.push(place.says(format_args!("there may be {MAX_ALIASES}")).fix("remove the oldest"));
            }
            for alias in aliases {
                let problem = match (defined.get(alias), renames.present.insert(alias.clone(), name.clone())) {
                    _ if !is_valid_name(alias) => {
                        format!("`{alias:.64}` cannot have been a name, which is up to 63 of a-z, 0-9, _ and -")
                    }
                    (Some((other, _)), _) => format!("`{alias}` is still a name, at {}", other.file_and_line()),
                    (_, Some(other)) => format!("`{alias}` is already an alias of `{other}`"),
                    _ => continue,
                };
                errors.push(place.says(problem).fix("list only names that nothing else has"));
            }
            renames.former.insert(name.clone(), aliases.clone());
        }
        renames
    }

    /// Each former name, with the present one.
    pub fn all(&self) -> impl Iterator<Item = (&String, &String)> {
        self.present.iter()
    }

    /// What `name` is called now.
    pub fn resolve<'a>(&self, name: &'a str) -> Cow<'a, str> {
        let renamed = look_up(&self.present, name).map(|(present, rest)| format!("{present}{rest}"));
        renamed.map_or(name.into(), Cow::Owned)
    }

    pub fn are_same(&self, one: &str, other: &str) -> bool {
        one == other || self.resolve(one) == self.resolve(other)
    }

    /// What a present name used to be.
    pub fn former_names(&self, name: &str) -> impl Iterator<Item = Arc<str>> {
        let former = look_up(&self.former, name).into_iter();
        former.flat_map(|(aliases, rest)| aliases.iter().map(move |alias| format!("{alias}{rest}").into()))
    }

    /// A present name, and then its former ones.
    pub fn names(&self, name: &Arc<str>) -> impl Iterator<Item = Arc<str>> {
        [name.clone()].into_iter().chain(self.former_names(name))
    }
}

fn look_up<'t, 'n, T>(table: &'t HashMap<String, T>, name: &'n str) -> Option<(&'t T, &'n str)> {
    let table = Some(table).filter(|it| !it.is_empty())?;
    let (start, rest) = name.split_at(name.find(['.', '/', ' ']).unwrap_or(name.len()));
    Some((table.get(start)?, rest))
}
