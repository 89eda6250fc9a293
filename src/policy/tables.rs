//! Finds the tables that apply to a breaker, by its name or by a pattern such as `"mail/*"`.

use std::sync::OnceLock;

use super::layer::CommandSettings;
use super::name::{canonical, unscoped};

/// A default, and tables to lay over it. In a pattern, `*` stands for any text or none.
#[derive(Clone, Debug, Default)]
pub(super) struct Tables {
    default: Merged,
    /// The least specific first.
    patterns: Vec<Table>,
    /// In order of name.
    exact: Vec<Table>,
}

#[derive(Clone, Debug)]
struct Table {
    name: String,
    settings: CommandSettings,
    replaces: Replaces,
}

/// What a table replaces of the tables beneath it.
#[derive(Clone, Copy, Debug)]
pub(super) enum Replaces {
    ItsKeys,
    Everything,
}

impl Table {
    fn over(&self, below: &CommandSettings) -> CommandSettings {
        match self.replaces {
            Replaces::ItsKeys => self.settings.layer().over(below.layer()).into(),
            Replaces::Everything => self.settings.clone(),
        }
    }
}

/// The settings of the names that match one set of tables. Each set is merged when it is first
/// needed, so that all its breakers share one copy.
#[derive(Clone, Debug, Default)]
struct Merged {
    settings: CommandSettings,
    /// For each pattern and then each exact name, the same with that table laid on top.
    next: OnceLock<Box<[OnceLock<Merged>]>>,
}

impl Merged {
    fn new(settings: CommandSettings) -> Self {
        Self { settings, next: OnceLock::new() }
    }
}

impl Tables {
    pub fn new(default: CommandSettings) -> Self {
        Self { default: Merged::new(default), ..Self::default() }
    }

    /// Adds a table, or returns the settings of the one that it replaces.
    pub fn insert(
        &mut self,
        name: &str,
        settings: CommandSettings,
        replaces: Replaces,
    ) -> Option<CommandSettings> {
        self.default.next.take();
        let table = Table { name: canonical(name).into(), settings, replaces };
        let (place, tables) = if name.contains('*') {
            let rank = specificity(&table.name);
            let place = self.patterns.binary_search_by(|it| specificity(&it.name).cmp(&rank));
            (place, &mut self.patterns)
        } else {
            (self.find_exact(&table.name), &mut self.exact)
        };
        match place {
            Ok(index) => Some(std::mem::replace(&mut tables[index], table).settings),
            Err(index) => {
                tables.insert(index, table);
                None
            }
        }
    }

    /// The default, under every table that matches `name`, or matches it without its scope.
    pub fn get(&self, name: &str) -> &CommandSettings {
        let count = self.patterns.len() + self.exact.len();
        if count == 0 {
            return &self.default.settings;
        }
        let name = canonical(name);
        let names = unscoped(&name).into_iter().chain([&*name]);
        let patterns = self.patterns.iter().enumerate();
        let patterns = patterns.filter(|(_, it)| names.clone().any(|name| matches(&it.name, name)));
        let exact = names.clone().filter_map(|name| self.find_exact(name).ok());
        let exact = exact.map(|index| (self.patterns.len() + index, &self.exact[index]));

        let mut merged = &self.default;
        for (index, table) in patterns.chain(exact) {
            let below = &merged.settings;
            let next = merged.next.get_or_init(|| vec![OnceLock::new(); count].into());
            merged = next[index].get_or_init(|| Merged::new(table.over(below)));
        }
        &merged.settings
    }

    fn find_exact(&self, name: &str) -> Result<usize, usize> {
        self.exact.binary_search_by(|table| table.name.as_str().cmp(name))
    }

    /// Each table's name, and what applies under that name.
    fn resolved(&self) -> impl Iterator<Item = (&str, &CommandSettings)> {
        self.patterns.iter().chain(&self.exact).map(|table| (&*table.name, self.get(&table.name)))
    }
}

impl PartialEq for Tables {
    fn eq(&self, other: &Self) -> bool {
        self.default.settings == other.default.settings && self.resolved().eq(other.resolved())
    }
}

/// More fixed characters are more specific, and then a longer fixed start. The text breaks a tie,
/// so the order in the file never matters.
fn specificity(pattern: &str) -> (usize, Option<usize>, &str) {
    (pattern.chars().filter(|c| *c != '*').count(), pattern.find('*'), pattern)
}

pub(crate) fn matches(pattern: &str, name: &str) -> bool {
    let mut parts = pattern.split('*');
    let start = parts.next().unwrap_or_default();
    let end = parts.next_back().unwrap_or_default();
    let middle = name.strip_prefix(start).and_then(|rest| rest.strip_suffix(end));
    middle
        .is_some_and(|it| parts.try_fold(it, |rest, part| Some(rest.split_once(part)?.1)).is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stands_for_any_text_and_nothing_else_is_special() {
        for (pattern, name) in [("*", "a"), ("a/*", "a/"), ("a*c*e", "abcde"), ("**é", "a/b/é")] {
            assert!(matches(pattern, name), "{pattern} {name}");
        }
        for (pattern, name) in [("a/*", "a"), ("ab*ba", "aba"), ("a.*", "ab"), ("*b*a*", "ab")] {
            assert!(!matches(pattern, name), "{pattern} {name}");
        }
    }
}
