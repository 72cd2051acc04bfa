//! Whether enough rows changed for some work to be worth doing.

use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Rule {
    /// What the threshold is compared with.
    pub measure: Unit,
    /// The rule fires when the value is above zero and at least this.
    #[schemars(range(min = 0))]
    pub threshold: f64,
    /// How the counts of several tables become one.
    pub combine: Combine,
    /// The copied tables to count changes in, by their names in the target. The default is those that the task reads.
    pub tables: Vec<String>,
    /// A query that gives the changed rows, in place of that count.
    pub changed_sql: Option<String>,
    /// The connection for `changed_sql`. The default is the one that the task reads.
    pub on: Option<String>,
    /// A query on the target that gives its rows, in place of counting the task's tables.
    pub target_sql: Option<String>,
    /// False makes tasks ignore it.
    pub active: Option<bool>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    /// The number of changed rows.
    #[default]
    Count,
    /// Those rows, in percent of the target's.
    Ratio,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Combine {
    #[default]
    Sum,
    Average,
    Max,
    Min,
}

/// The rows that a merge would insert, update or delete.
#[derive(Debug, Clone, Copy)]
pub struct Change {
    pub rows: u64,
    /// Otherwise there may be more.
    pub is_exact: bool,
    pub target_rows: u64,
}

#[derive(Debug, Clone)]
pub struct Judgement {
    pub fires: bool,
    /// With the numbers.
    pub reason: String,
}

impl Rule {
    /// `changed` has a count for each table. `target_rows` matters only to a ratio.
    pub fn judge(&self, changed: &[f64], target_rows: f64) -> Judgement {
        let (counts, total) = (changed.iter().copied(), changed.iter().sum::<f64>());
        let rows = match self.combine {
            Combine::Sum => total,
            Combine::Average => total / changed.len().max(1) as f64,
            Combine::Max => counts.fold(0.0, f64::max),
            Combine::Min => counts.reduce(f64::min).unwrap_or(0.0),
        };
        let rounded = |number: f64| (number * 1e4).round() / 1e4;
        let mut reason = format!("{} changed row(s)", rounded(rows));
        if changed.len() > 1 {
            let each: Vec<_> = changed.iter().map(f64::to_string).collect();
            reason += &format!(", the {} of {}", format!("{:?}", self.combine).to_lowercase(), each.join(", "));
        }
        let (value, unit) = match self.measure {
            Unit::Count => (rows, ""),
            Unit::Ratio if rows > 0.0 && target_rows <= 0.0 => (f64::INFINITY, "%"),
            Unit::Ratio => (100.0 * rows / target_rows.max(1.0), "%"),
        };
        if self.measure == Unit::Ratio {
            reason += &format!(", {}% of the target's {target_rows}", rounded(value));
        }
        Judgement {
            fires: value > 0.0 && value >= self.threshold,
            reason: format!("{reason}; the threshold is {}{unit}", self.threshold),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_fires_above_zero_and_from_its_threshold() {
        let fires = |measure, combine, threshold, changed: &[f64]| {
            Rule { measure, combine, threshold, ..Rule::default() }.judge(changed, 200.0).fires
        };
        assert!(!fires(Unit::Count, Combine::Sum, 0.0, &[0.0]) && fires(Unit::Count, Combine::Sum, 0.0, &[1.0]));
        for (combine, value) in [(Combine::Sum, 8.0), (Combine::Average, 4.0), (Combine::Max, 6.0), (Combine::Min, 2.0)]
        {
            assert!(
                fires(Unit::Count, combine, value, &[2.0, 6.0])
                    && !fires(Unit::Count, combine, value + 0.5, &[2.0, 6.0])
            );
            assert!(
                fires(Unit::Ratio, combine, value / 2.0, &[2.0, 6.0])
                    && !fires(Unit::Ratio, combine, value, &[2.0, 6.0])
            );
        }
    }
}
