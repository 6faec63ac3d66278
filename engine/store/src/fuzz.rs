//! Pages that are wrong and yet pass their checksum. Whatever is accepted must be safe to use.
//! `LOOKASIDE_FUZZ_CASES` sets how many are tried.

use crate::btree::data;
use crate::btree::data::Cell;
use crate::btree::index::entries::{Entries, Entry, NodePlan};
use crate::btree::index::node;
use crate::btree::index::node::Node;
use crate::btree::index::search::Count;
use crate::bytes::{checksum, put};
use crate::commit::Meta;
use crate::paging::{PageId, PageSize, RowId};

fn mutations(make: impl Fn(&mut fastrand::Rng, &mut [u8]), try_one: impl Fn(&mut [u8])) {
    for case in 0..std::env::var("LOOKASIDE_FUZZ_CASES").map_or(20_000, |cases| cases.parse().unwrap()) {
        let (mut random, mut page) = (fastrand::Rng::with_seed(case), [0; 4096]);
        make(&mut random, &mut page);
        for _ in 0..random.u8(1..4) {
            let within = 8 << random.u8(..10);
            page[random.usize(..within)] = [0, 1, 255, random.u8(..)][random.usize(..4)];
        }
        try_one(&mut page);
    }
}

#[test]
fn nodes() {
    let make = |random: &mut fastrand::Rng, page: &mut [u8]| {
        let (mut entries, mut plan) = (Entries::default(), NodePlan::new(0, random.bool(), PageSize::MIN, 0));
        for number in 0..random.u8(1..60) {
            let key = [&[7, number][..], &[1; 12][..random.usize(..3) * 6]].concat();
            let entry =
                Entry { key: &key, target: RowId { page: PageId(random.u32(..2)), slot: number.into() }, reach: 5 };
            plan = plan.with(&entries, entry);
            entries.push(entry);
        }
        plan.write(&entries, page);
    };
    mutations(make, |page| {
        if node::is_valid(page) {
            let (node, mut entries) = (Node::new(page), Entries::default());
            entries.extend_from_node(&node, 0..node.len().min(64));
            for key in (0..entries.len()).map(|entry| entries.get(entry).key).filter(|key| !node.is_long(key)) {
                let count = node.count_short(key, Count::AtMost);
                assert!(count <= node.len());
                node.holds_short(count.saturating_sub(1), key);
                node.next_reaching(&mut (0..count), 6, true);
            }
        }
    });
}

#[test]
fn data_pages() {
    let make = |random: &mut fastrand::Rng, page: &mut [u8]| {
        while data::page::append(page, 0, &[1; 200][..random.usize(..200)]).is_some() {}
    };
    mutations(make, |page| {
        for slot in (0..50).take(if data::page::is_valid(page) { 50 } else { 0 }) {
            if Cell::parse(&page[data::page::cell(page, slot)]).is_some() {
                data::page::resize(page, slot, 90);
                assert!(data::page::is_valid(page));
            }
        }
    });
}

#[test]
fn meta_pages() {
    mutations(
        |_, page| put(page, 0, &Meta::unwritten().encode()),
        |page| {
            put(page, 4092, &checksum(&page[..4092]).to_le_bytes());
            if let Ok(Some(meta)) = Meta::decode(page, "".as_ref()) {
                assert_eq!(Meta::decode(&meta.encode(), "".as_ref()).unwrap(), Some(meta));
            }
        },
    );
}
