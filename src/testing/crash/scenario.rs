//! One way for a run to go wrong.

use std::fmt;

use crate::Recovery;

/// Points count the moments before and after each call, from 0, through the run and its recoveries.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Scenario {
    pub error: Option<usize>,
    /// Whether a retry may follow the error.
    pub transient: bool,
    pub crashes: Vec<usize>,
    pub mode: Recovery,
}

pub(super) const MODES: [Recovery; 3] = [Recovery::Continue, Recovery::Restart, Recovery::Undo];

impl Scenario {
    pub const UNDISTURBED: Self = Self {
        error: None,
        transient: false,
        crashes: Vec::new(),
        mode: Recovery::Continue,
    };

    /// The first point after the last fault.
    pub fn first_free_point(&self) -> usize {
        self.crashes
            .last()
            .or(self.error.as_ref())
            .map_or(0, |point| point + 1)
    }

    /// The inverse of `Display`.
    pub fn parse(text: &str) -> Option<Self> {
        let mut words = text.split_whitespace();
        let mode = words.next()?;
        let mut scenario = Self {
            mode: MODES
                .into_iter()
                .find(|known| format!("{known:?}") == mode)?,
            ..Self::UNDISTURBED
        };
        for word in words {
            match word.split_once('@')? {
                (kind @ ("error" | "transient"), point) => {
                    (scenario.error, scenario.transient) =
                        (Some(point.parse().ok()?), kind == "transient")
                }
                ("crash", point) => scenario.crashes.push(point.parse().ok()?),
                _ => return None,
            }
        }
        Some(scenario)
    }
}

impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.mode)?;
        let kind = if self.transient { "transient" } else { "error" };
        self.error
            .iter()
            .try_for_each(|point| write!(f, " {kind}@{point}"))?;
        self.crashes
            .iter()
            .try_for_each(|point| write!(f, " crash@{point}"))
    }
}
