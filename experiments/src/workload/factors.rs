use std::collections::BTreeMap;

/// Factors with their levels.
pub type Factors = BTreeMap<String, toml::Value>;

fn level_text(level: &toml::Value) -> String {
    level.as_str().map_or_else(|| level.to_string(), str::to_owned)
}

pub fn level_number(level: &toml::Value) -> Option<f64> {
    level.as_float().or(level.as_integer().map(|whole| whole as f64))
}

pub fn label(factors: &Factors) -> String {
    factors.iter().map(|(name, level)| format!("{name}={}", level_text(level))).collect::<Vec<_>>().join(", ")
}
