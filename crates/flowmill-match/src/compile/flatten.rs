//! Copying another crate's automaton into our table form.

use crate::dfa::{Report, When};
use crate::{Dfa, State};

/// The reachable part of an automaton, with its states numbered breadth first.
pub(super) struct Graph<S> {
    classes: [u8; 256],
    pub stride: usize,
    /// The foreign id of each state.
    pub states: Vec<S>,
    /// The numbers of each state's successors, a row at a time.
    pub edges: Vec<u32>,
    pub starts: Vec<u32>,
}

impl<S: Copy> Graph<S> {
    /// Follows `next` from `starts`. `index` must be small and differ between states.
    pub(super) fn explore(
        classes: [u8; 256],
        starts: &[S],
        index: impl Fn(S) -> usize,
        next: impl Fn(S, u8) -> S,
    ) -> Self {
        let stride = classes.iter().max().map_or(1, |&last| usize::from(last) + 1);
        let mut samples = vec![0; stride];
        (0..=255).for_each(|byte: u8| samples[usize::from(classes[usize::from(byte)])] = byte);
        let (mut states, mut edges, mut numbers) = (Vec::new(), Vec::new(), Vec::new());
        let mut number = |state: S, states: &mut Vec<S>| {
            if numbers.len() <= index(state) {
                numbers.resize(index(state) + 1, u32::MAX);
            }
            if numbers[index(state)] == u32::MAX {
                numbers[index(state)] = states.len() as u32;
                states.push(state);
            }
            numbers[index(state)]
        };
        let starts = starts.iter().map(|&state| number(state, &mut states)).collect();
        while let Some(&state) = states.get(edges.len() / stride) {
            edges.extend(samples.iter().map(|&byte| number(next(state, byte), &mut states)));
        }
        Self { classes, stride, states, edges, starts }
    }

    pub(super) fn successors(&self, number: usize) -> impl Iterator<Item = S> {
        self.edges[number * self.stride..][..self.stride].iter().map(|&next| self.states[next as usize])
    }

    /// The table, with the states that end a pattern moved last so that one comparison finds them.
    /// The starts must be those of a stream, after a gap, and perhaps behind each context.
    pub(super) fn flatten(self, reports_of: impl Fn(S) -> Vec<Report>) -> Dfa {
        let Self { classes, stride, states, edges: mut table, starts } = self;
        let mut rows: Vec<Vec<Report>> = states.into_iter().map(reports_of).collect();
        let is_match = |reports: &[Report]| reports.iter().any(|report| report.when != When::AtEnd);
        let quiet = rows.iter().filter(|reports| !is_match(reports)).count();
        // Swapping pairs of rows reorders the table in place, and leaves the busy first rows where they are.
        let mut places: Vec<usize> = (0..rows.len()).collect();
        let early = (0..quiet).filter(|&row| is_match(&rows[row]));
        let pairs: Vec<(usize, usize)> =
            early.zip((quiet..rows.len()).filter(|&row| !is_match(&rows[row]))).collect();
        for (early, late) in pairs {
            let (front, back) = table.split_at_mut(late * stride);
            front[early * stride..][..stride].swap_with_slice(&mut back[..stride]);
            rows.swap(early, late);
            places.swap(early, late);
        }
        let state = |number: u32| (places[number as usize] * stride) as State;
        table.iter_mut().for_each(|next| *next = state(*next));
        table.shrink_to_fit();
        let (mut report_starts, mut reports) = (vec![0], Vec::new());
        for mut row in rows {
            row.sort_unstable();
            row.dedup();
            reports.append(&mut row);
            report_starts.push(reports.len() as u32);
        }
        let ([start, resume], first_match) = ([starts[0], starts[1]].map(state), (quiet * stride) as State);
        let behind = starts[2..].iter().map(|&number| state(number)).collect();
        Dfa {
            classes,
            table,
            start,
            resume,
            behind,
            first_match,
            stride: stride as u32,
            report_starts,
            reports,
        }
    }
}
