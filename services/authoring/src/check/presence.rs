//! A dataflow analysis of which values are sure to be present on entry to each state.

use belay_spec::plan::{CompiledWorkflow, State};
use bit_set::BitSet;
use indexmap::IndexSet;

use super::guards::{Present, proved_by};

pub(super) struct Presence {
    /// Every path that can become present. The bit sets hold indexes into this.
    paths: IndexSet<Vec<String>>,
    /// The paths present on entry to each state, or `None` for an unreachable state.
    on_entry: Vec<Option<BitSet>>,
}

/// A way out of a state: its target, and the paths that are present once it is taken.
struct Exit {
    target: usize,
    adds: Vec<usize>,
}

pub(super) fn result_path(state: &str) -> Vec<String> {
    vec!["steps".to_owned(), state.to_owned()]
}

impl Presence {
    /// Analyses a workflow. `has_action` goes by the source, since an action with an error is not
    /// compiled.
    pub fn of(compiled: &CompiledWorkflow, has_action: impl Fn(&str) -> bool) -> Self {
        let mut presence =
            Self { paths: IndexSet::new(), on_entry: vec![None; compiled.states.len()] };
        let states = compiled.states.iter();
        let exits: Vec<_> = states
            .map(|(name, state)| presence.exits(compiled, name, state, has_action(name)))
            .collect();
        if let Some(initial) = compiled.states.get_index_of(&compiled.initial) {
            presence.on_entry[initial] = Some(BitSet::new());
            // In this order a state follows those that lead to it, so a few rounds reach the fixed
            // point.
            let order = reverse_postorder(initial, &exits);
            while order.iter().filter(|state| presence.pass_on(**state, &exits[**state])).count()
                > 0
            {}
        }
        presence
    }

    /// Returns the present paths that a state's expressions may ask about, or `None` if it is
    /// unreachable.
    pub fn on_entry(&self, index: usize, state: &State) -> Option<Present> {
        let present = self.on_entry[index].as_ref()?;
        let expressions = state.expressions();
        let reads: Vec<_> = expressions.iter().flat_map(|expression| expression.reads()).collect();
        let is_asked = |path: &&Vec<String>| {
            let is_of = |field: Option<&str>| {
                field.is_none_or(|it| path.get(1).is_none_or(|own| own == it))
            };
            reads.iter().any(|(variable, field)| *variable == path[0] && is_of(*field))
        };
        Some(present.iter().map(|number| &self.paths[number]).filter(is_asked).cloned().collect())
    }

    fn exits(
        &mut self,
        compiled: &CompiledWorkflow,
        name: &str,
        state: &State,
        has_action: bool,
    ) -> Vec<Exit> {
        let mut number = |path| self.paths.insert_full(path).0;
        let mut exits = Vec::new();
        for handler in &state.handlers {
            exits.push((&handler.target, vec![number(vec!["error".to_owned()])]));
        }
        let mut passed = Vec::from_iter(has_action.then(|| number(result_path(name))));
        for transition in &state.transitions {
            let mut proved = |outcome| {
                let paths = transition.cond.iter().flat_map(|it| proved_by(it.syntax(), outcome));
                // In the next state, this state's `result` is called `steps.NAME`.
                let renamed = paths.map(|path| match path[0].as_str() {
                    "result" => [result_path(name), path[1..].to_vec()].concat(),
                    _ => path,
                });
                renamed.map(&mut number).collect::<Vec<_>>()
            };
            exits.push((&transition.target, [passed.clone(), proved(true)].concat()));
            passed.extend(proved(false));
        }
        let exits = exits.into_iter().map(|(target, adds)| {
            Some(Exit { target: compiled.states.get_index_of(target)?, adds })
        });
        exits.flatten().collect()
    }

    /// Propagates a state's paths to its targets, and returns whether any target changed.
    fn pass_on(&mut self, state: usize, exits: &[Exit]) -> bool {
        let mut has_changed = false;
        for Exit { target, adds } in exits {
            let mut arriving = self.on_entry[state].clone().unwrap_or_default();
            arriving.extend(adds.iter().copied());
            match &mut self.on_entry[*target] {
                Some(known) if known.is_subset(&arriving) => continue,
                Some(known) => known.intersect_with(&arriving),
                unknown => *unknown = Some(arriving),
            }
            has_changed = true;
        }
        has_changed
    }
}

fn reverse_postorder(initial: usize, exits: &[Vec<Exit>]) -> Vec<usize> {
    let mut order = Vec::new();
    let mut seen: BitSet = [initial].into_iter().collect();
    let mut path = vec![(initial, exits[initial].iter())];
    while let Some((state, left)) = path.last_mut() {
        match left.find(|exit| seen.insert(exit.target)) {
            Some(exit) => path.push((exit.target, exits[exit.target].iter())),
            None => {
                order.push(*state);
                path.pop();
            }
        }
    }
    order.reverse();
    order
}
