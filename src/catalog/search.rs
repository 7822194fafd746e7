//! Ranks agents for a query. It reads only served cards, and weighs a word only among the agents
//! that the asker may see, so neither results nor scores tell of anything hidden.

use std::collections::BTreeMap;

use super::words::{Word, terms, words};
use super::{Agent, Served};

pub const MAX_QUERY_BYTES: usize = 1024;
const MAX_QUERY_WORDS: usize = 32;
/// Of each card, weightiest fields first.
const MAX_INDEXED_BYTES: usize = 32 << 10;

/// An agent's terms in order, each with the weight of the best field that has it.
pub(super) struct Terms(Vec<(Box<str>, f32)>);

pub struct Hit<'a> {
    pub agent: &'a Agent,
    pub served: &'a Served,
    /// Up to 100.
    pub score: u8,
}

/// Best first. A blank query finds them all.
pub fn search<'a>(agents: impl Iterator<Item = &'a Agent>, query: &str) -> Vec<Hit<'a>> {
    let mut hits: Vec<_> =
        agents.filter_map(|agent| Some((Hit { agent, served: agent.served.as_ref()?, score: 100 }, 0.0))).collect();
    if query.trim().is_empty() {
        return hits.into_iter().map(|(hit, _)| hit).collect();
    }
    let mut words = words(query);
    if !words.iter().all(Word::is_filler) {
        words.retain(|word| !word.is_filler());
    }
    let mut best_possible = 0.0;
    for word in words.iter().take(MAX_QUERY_WORDS) {
        let pieces = word.pieces();
        let fit = |(hit, _): &(Hit<'_>, _)| hit.served.terms.get_or_init(|| Terms::of(hit)).fit(word, &pieces);
        let fits: Vec<_> = hits.iter().map(fit).collect();
        let rarity = (hits.len() as f32 / fits.iter().filter(|fit| **fit > 0.0).count().max(1) as f32).ln_1p();
        hits.iter_mut().zip(fits).for_each(|((_, sum), fit)| *sum += fit * rarity);
        best_possible += rarity;
    }
    hits.retain(|(_, sum)| *sum > 0.0);
    hits.sort_by(|(_, a), (_, b)| b.total_cmp(a));
    hits.into_iter()
        .map(|(hit, sum)| Hit { score: (sum / best_possible * 100.0).ceil().min(100.0) as u8, ..hit })
        .collect()
}

impl Terms {
    fn of(Hit { agent, served: Served { card, .. }, .. }: &Hit<'_>) -> Self {
        let skills = card.skills.iter();
        let labels = skills.clone().flat_map(|skill| [&*skill.id, &skill.name]).chain(agent.tags());
        let details = skills.flat_map(|skill| [&skill.description].into_iter().chain(&skill.examples));
        let fields = [(&*agent.name, 1.0), (&card.name, 1.0)]
            .into_iter()
            .chain(labels.map(|text| (text, 0.8)))
            .chain([(&*card.description, 0.5)])
            .chain(details.map(|text| (text.as_str(), 0.4)));
        let (mut weights, mut room) = (BTreeMap::new(), MAX_INDEXED_BYTES);
        for (text, weight) in fields {
            let text = &text[..text.floor_char_boundary(room)];
            room -= text.len();
            terms(text).for_each(|term| _ = weights.entry(term.into_boxed_str()).or_insert(weight));
        }
        Self(weights.into_iter().collect())
    }

    /// From 0 to 1.
    fn fit(&self, word: &Word, pieces: &[String]) -> f32 {
        let first_from = |text: &str| self.0.get(self.0.partition_point(|(term, _)| **term < *text));
        let found = pieces.iter().filter_map(|piece| first_from(piece).filter(|(term, _)| **term == **piece));
        let (count, sum) = found.fold((0.0, 0.0), |(count, sum), (_, weight)| (count + 1.0, sum + weight));
        if word.is_matched_by(count / pieces.len() as f32) {
            return sum / pieces.len() as f32;
        }
        let longer = first_from(&word.text).filter(|(term, _)| word.may_go_on() && term.starts_with(&word.text));
        longer.map_or(0.0, |(_, weight)| weight / 3.0)
    }
}
