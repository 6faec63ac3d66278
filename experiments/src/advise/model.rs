//! Modelled numbers, which never share a column with measured ones.

use std::collections::{BTreeSet, HashMap, HashSet};

/// The misses of a pool that keeps its most recently used pages, when `window` probes share their reads.
/// `is_warm` says that it starts full, as after a build.
pub fn recency_misses(trace: &[usize], frames: usize, window: usize, is_warm: bool) -> usize {
    let mut last_use: HashMap<usize, usize> = (0..if is_warm { frames } else { 0 }).map(|page| (page, page)).collect();
    let mut by_age: BTreeSet<_> = last_use.keys().map(|&page| (page, page)).collect();
    let (mut clock, mut misses) = (frames, 0);
    for probes in trace.chunks(window) {
        misses += probes.iter().filter(|page| !last_use.contains_key(page)).collect::<HashSet<_>>().len();
        for &page in probes {
            clock += 1;
            last_use.insert(page, clock).inspect(|&before| _ = by_age.remove(&(before, page)));
            by_age.insert((clock, page));
            if by_age.len() > frames
                && let Some((_, oldest)) = by_age.pop_first()
            {
                last_use.remove(&oldest);
            }
        }
    }
    misses
}

#[test]
fn the_textbook_trace_has_its_known_misses() {
    let trace = [7, 0, 1, 2, 0, 3, 0, 4, 2, 3, 0, 3, 2, 1, 2, 0, 1, 7, 0, 1];
    assert_eq!(recency_misses(&trace, 3, 1, false), 12);
}
