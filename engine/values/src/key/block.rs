//! A CIDR block as the two ends of a range of addresses.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::types::Kind;
use crate::value::Value;

/// Which end of its blocks a column stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum BlockEnd {
    /// The first address and then the length of the prefix. Of the blocks that hold an address, the one with the
    /// longest prefix therefore sorts last.
    First,
    Last,
}

impl BlockEnd {
    /// A bare address is a block of one. `None` if the text is neither.
    pub(super) fn put(self, out: &mut Vec<u8>, text: &str) -> Option<()> {
        // The library's own parser reads 010 as ten, and many programs as eight.
        let block = match text.split_once('/') {
            Some((_, length)) if length.starts_with('+') => return None,
            Some((address, length)) => IpNet::new(address.parse().ok()?, length.parse().ok()?).ok()?,
            None => text.parse::<IpAddr>().ok()?.into(),
        };
        match self {
            Self::First => {
                super::put(out, &Value::Ip(block.network()), Kind::Ip);
                out.push(block.prefix_len());
            }
            Self::Last => super::put(out, &Value::Ip(block.broadcast()), Kind::Ip),
        }
        Some(())
    }
}
