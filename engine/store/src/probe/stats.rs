use crate::paging::PoolStats;

#[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct StoreStats {
    pub index: PoolStats,
    pub data: PoolStats,
    pub entries: u64,
    pub splits: u64,
    /// The share of the index pages' bytes that is in use.
    pub fill: f64,
    pub height: u8,
    pub page_size: usize,
}
