//! What people are told.

use bytesize::ByteSize;
use indicatif::{HumanCount, HumanDuration};
use lookaside::{CacheInfo, CacheUse, LookupStats, Result, Stats, StepPlan};
use std::io::Write;

fn counted(count: u64, one: &str, many: &str) -> String {
    format!("{} {}", HumanCount(count), if count == 1 { one } else { many })
}

fn lookup_lines(lookup: &LookupStats) -> Vec<String> {
    let counts = lookup.counts;
    let mut parts = if lookup.is_dynamic {
        let changed = counts.inserted + counts.updated + counts.new_versions + counts.deleted;
        let [inserted, updated, unchanged] =
            [counts.inserted, counts.updated, counts.hits + counts.misses - changed].map(HumanCount);
        vec![format!("{inserted} inserted, {updated} updated, {unchanged} unchanged")]
    } else {
        vec![counted(counts.hits, "hit", "hits"), counted(counts.misses, "miss", "misses")]
    };
    let unusual = [
        (counts.new_versions, "new version", "new versions"),
        (counts.deleted, "deleted", "deleted"),
        (counts.absent, "absent key deleted", "absent keys deleted"),
        (counts.null_keys, "null key", "null keys"),
        (counts.skipped, "row skipped", "rows skipped"),
        (counts.bad_rows, "bad row", "bad rows"),
    ];
    parts.extend(unusual.into_iter().filter(|part| part.0 > 0).map(|(count, one, many)| counted(count, one, many)));
    let rows = counted(lookup.store.entries, "row", "rows");
    let cache = match lookup.cache {
        CacheUse::Built => format!("cache of {rows} built"),
        CacheUse::Reused => format!("cache of {rows} reused"),
        CacheUse::Shared => "cache shared".into(),
        CacheUse::Uncached => format!("uncached, {}", counted(lookup.queries, "query", "queries")),
        CacheUse::Unused => "cache unused".into(),
    };
    let remark = lookup.cache_remark.as_ref().map(|remark| format!(" ({remark})")).unwrap_or_default();
    let mut lines = vec![format!("{}: {}; {cache}{remark}", lookup.name, parts.join(", "))];
    if !lookup.commonest_misses.is_empty() {
        let bound = if lookup.miss_counts_are_exact { "" } else { "at least " };
        let keys: Vec<_> = lookup
            .commonest_misses
            .iter()
            .map(|(key, count)| format!("{key} ({bound}{})", HumanCount(*count)))
            .collect();
        lines.push(format!("  commonest missing keys: {}", keys.join("; ")));
    }
    lines.extend(lookup.miss_reasons.iter().map(|reason| format!("  {reason}")));
    lines
}

pub fn of(stats: &Stats) -> String {
    let (rows_in, rows_out) = (counted(stats.rows_in, "row", "rows"), HumanCount(stats.rows_out));
    let (peak, limit) = (ByteSize(stats.peak_rss_bytes), ByteSize(stats.settings.memory_bytes as u64));
    let totals = format!("{rows_in} in, {rows_out} out, {:.2} s, {peak} of {limit} memory", stats.seconds);
    stats
        .lookups
        .iter()
        .flat_map(lookup_lines)
        .chain(stats.notes.iter().cloned())
        .chain([totals])
        .collect::<Vec<_>>()
        .join("\n")
}

pub fn of_plans(plans: &[StepPlan]) -> String {
    let mut text = String::new();
    for plan in plans {
        text += &format!("{}\n", plan.title);
        if !plan.columns.is_empty() {
            text += &format!("  columns: {}\n", plan.columns.join(", "));
        }
        if let Some(method) = &plan.method {
            text += &format!("  {method}\n");
        }
    }
    text
}

pub fn cache_line(name: &str, info: Result<CacheInfo>) -> String {
    match info {
        Ok(info) => {
            let (rows, age) = (
                counted(info.store.entries, "row", "rows"),
                HumanDuration(std::time::Duration::from_secs(info.age_seconds)),
            );
            let origin = if info.holds_upserts { "upserts" } else { &info.table };
            format!(
                "{name}\t{rows}\t{}\t{age} old\tkey {}\tfrom {origin}\n",
                ByteSize(info.file_bytes),
                info.key.join(", ")
            )
        }
        Err(error) => format!("{name}\t{error}\n"),
    }
}

/// A closed standard error is no reason to fail.
pub fn tell(text: &str) {
    let _ = writeln!(std::io::stderr(), "{text}");
}
