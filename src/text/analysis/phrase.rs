//! Finds a phrase among its terms' positions.

use smallvec::{SmallVec, smallvec};

type PerTerm<T> = SmallVec<[T; 8]>;

/// How often a phrase occurs, given the ascending positions of each of its terms in one row.
/// Never more than the fewest positions that any term has: score bounds rely on that.
pub(crate) fn phrase_frequency(terms: &[(String, u32)], positions: &[Vec<u32>], slop: u32) -> u32 {
    let mut frequency = 0;
    for_each_occurrence(terms, |term| &positions[term], slop, |_| frequency += 1);
    frequency
}

/// Calls `found` with the index into each term's positions, for each occurrence from left to right.
///
/// Each term implies a start for the phrase: its position less its offset. An occurrence is a
/// different position for each term such that those starts lie within `slop` of each other. So a
/// word in between costs 1, and swapping two words costs 2.
#[inline]
pub(super) fn for_each_occurrence<'a>(
    terms: &[(String, u32)],
    positions: impl Fn(usize) -> &'a [u32],
    slop: u32,
    mut found: impl FnMut(&[usize]),
) {
    // Without slop, different offsets already mean different positions.
    let repeats = if slop == 0 { PerTerm::new() } else { earlier_copies(terms) };
    let mut cursors: PerTerm<usize> = smallvec![0; terms.len()];
    let cursors = cursors.as_mut_slice();
    let mut latest_start = i64::MIN / 2;
    loop {
        let mut settled = true;
        for (term, &(_, offset)) in terms.iter().enumerate() {
            let positions = positions(term);
            let mut cursor = cursors[term];
            if let Some(&Some(earlier)) = repeats.get(term) {
                cursor = cursor.max(cursors[earlier] + 1);
            }
            let start = loop {
                let Some(&position) = positions.get(cursor) else { return };
                let start = i64::from(position) - i64::from(offset);
                if start + i64::from(slop) >= latest_start {
                    break start;
                }
                cursor += 1;
            };
            cursors[term] = cursor;
            if start > latest_start {
                latest_start = start;
                settled &= term == 0;
            }
        }
        if settled {
            found(cursors);
            cursors.iter_mut().for_each(|cursor| *cursor += 1);
        }
    }
}

/// For each term, the nearest equal one before it.
fn earlier_copies(terms: &[(String, u32)]) -> PerTerm<Option<usize>> {
    let mut order: PerTerm<usize> = (0..terms.len()).collect();
    order.sort_by_key(|&term| &terms[term].0);
    let mut earlier = smallvec![None; terms.len()];
    for pair in order.windows(2).filter(|pair| terms[pair[0]].0 == terms[pair[1]].0) {
        earlier[pair[1]] = Some(pair[0]);
    }
    earlier
}
