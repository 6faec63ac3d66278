use std::collections::BTreeMap;

/// Factors with their levels.
pub type Factors = BTreeMap<String, toml::Value>;

pub fn level_text(level: &toml::Value) -> String {
    level.as_str().map_or_else(|| level.to_string(), str::to_owned)
}

pub fn label(factors: &Factors) -> String {
    factors.iter().map(|(name, level)| format!("{name}={}", level_text(level))).collect::<Vec<_>>().join(", ")
}
