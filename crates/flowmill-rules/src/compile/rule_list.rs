//! A list of rules that is looked up by address once it is long.

use smallvec::SmallVec;

use super::RuleId;
use crate::ranges::{RangeIndex, Ranges};
use crate::rule::{Route, Rule};

/// Up to this many addresses are few enough to look a rule up by.
const FEW_ADDRESSES: u128 = 1 << 28;
/// So many rules are tried sooner than they are looked up.
const FEW_RULES: usize = 16;

#[derive(Default)]
pub(crate) struct RuleList {
    /// The rules that are tried whatever the addresses. Most lists have one, which then costs no further load.
    unlisted: SmallVec<[RuleId; 4]>,
    /// By source and by destination address, those that name few.
    by_address: Option<Box<[RangeIndex; 2]>>,
}

/// The end by which a rule is best looked up, and its addresses there.
fn narrow_end(rule: &Rule) -> Option<(usize, &Ranges)> {
    let end = usize::from(rule.ends.addresses[1].size() < rule.ends.addresses[0].size());
    let addresses = &*rule.ends.addresses[end];
    (addresses.size() <= FEW_ADDRESSES || addresses.as_slice().len() >= 4).then_some((end, addresses))
}

impl RuleList {
    pub(super) fn new(members: Vec<RuleId>, rules: &[Rule]) -> Self {
        if members.len() <= FEW_RULES {
            return Self { unlisted: members[..].into(), by_address: None };
        }
        let mut listed: [Vec<(RuleId, &Ranges)>; 2] = Default::default();
        let mut unlisted: Vec<RuleId> = Vec::new();
        for &id in &members {
            let rule = &rules[id as usize];
            let Some((end, addresses)) = narrow_end(rule) else {
                unlisted.push(id);
                continue;
            };
            listed[end].push((id, addresses));
            if rule.ends.is_two_way {
                listed[1 - end].push((id, addresses));
            }
        }
        if members.len() - unlisted.len() <= FEW_RULES {
            return Self { unlisted: members[..].into(), by_address: None };
        }
        Self {
            unlisted: unlisted[..].into(),
            by_address: Some(Box::new(listed.map(|sets| RangeIndex::new(&sets)))),
        }
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.unlisted.is_empty() && self.by_address.is_none()
    }

    /// Appends the rules that may apply to `route`, in any order and perhaps twice.
    #[inline]
    pub(crate) fn append_to(&self, out: &mut Vec<RuleId>, route: &Route) {
        out.extend(self.unlisted.iter().copied());
        if let Some(indices) = &self.by_address {
            for (index, address) in indices.iter().zip(route.addresses) {
                out.extend(index.find(address));
            }
        }
    }
}
