//! The parameter registry: the one declaration of each batch-level parameter. Python reads it.

use std::ops::{Index, IndexMut};

use crate::{Error, Result};

/// The largest number of integrations of one barcode.
pub const MAX_INTEGRATIONS: usize = 4;
/// The largest number of sites of one tape.
pub(super) const MAX_TAPE_LENGTH: usize = 8;

/// The family of a parameter's prior. The prior is centered on the parameter's initial value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PriorFamily {
    /// Student's t with 2 degrees of freedom, which shrinks weak evidence but not strong; `prior_scale` is its scale.
    Student,
    /// Normal on the log scale; `prior_scale` is the standard deviation there.
    LogNormal,
    /// Normal on the logit scale; `prior_scale` is the standard deviation there.
    LogitNormal,
    /// Gamma; `prior_scale` is the shape.
    Gamma,
    /// Beta; `prior_scale` is the sum of the two shapes.
    Beta,
    /// The estimate is an average in which the initial value counts as `prior_scale` observations.
    Shrinkage,
}

impl PriorFamily {
    /// Maps a value from the support of the prior to the real line.
    pub(crate) fn unconstrain(self, value: f64) -> f64 {
        match self {
            Self::Student => value,
            Self::LogNormal | Self::Gamma | Self::Shrinkage => libm::log(value),
            Self::LogitNormal | Self::Beta => libm::log(value / (1.0 - value)),
        }
    }

    /// The log density, up to a constant, at `z_score` on the real line. Only for the families that have a location there.
    pub(crate) fn compute_log_density(self, z_score: f64) -> f64 {
        if self == Self::Student { -1.5 * libm::log1p(z_score.powi(2) / 2.0) } else { -0.5 * z_score.powi(2) }
    }

    /// The inverse of [`Self::unconstrain`].
    pub(crate) fn constrain(self, coordinate: f64) -> f64 {
        match self {
            Self::Student => coordinate,
            Self::LogNormal | Self::Gamma | Self::Shrinkage => libm::exp(coordinate),
            Self::LogitNormal | Self::Beta => 1.0 / (1.0 + libm::exp(-coordinate)),
        }
    }
}

/// The declaration of one parameter.
#[derive(Debug, Clone, Copy)]
pub struct ParameterSpec {
    /// The name in `model.json`, `fixed=` and `--fix`.
    pub name: &'static str,
    /// The models that have this parameter: `all`, `timed`, `synchronous`, or a scope that a site
    /// model's Python specification lists.
    pub scope: &'static str,
    /// The initial value, unless the data give a better one.
    pub default: f64,
    /// The smallest valid value.
    pub lower_bound: f64,
    /// The largest valid value.
    pub upper_bound: f64,
    /// The value that turns the effect off, if any. A stored model that predates the parameter takes it.
    pub neutral: Option<f64>,
    /// The family of the prior.
    pub prior: PriorFamily,
    /// The width or weight of the prior, as [`PriorFamily`] defines it.
    pub prior_scale: f64,
    /// One line for users.
    pub description: &'static str,
}

macro_rules! declare_parameters {
    ($(
        $variant:ident $name:literal in $scope:literal: $description:literal,
        default $default:expr, bounds [$lower:expr, $upper:expr], neutral $neutral:expr,
        prior $prior:ident($prior_scale:expr);
    )*) => {
        /// A batch-level parameter.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum Parameter {
            $(#[doc = $description] $variant),*
        }

        impl Parameter {
            /// All parameters, in the order of `model.json`.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The declaration of this parameter.
            pub const fn spec(self) -> ParameterSpec {
                match self {
                    $(Self::$variant => ParameterSpec {
                        name: $name,
                        scope: $scope,
                        default: $default,
                        lower_bound: $lower,
                        upper_bound: $upper,
                        neutral: $neutral,
                        prior: PriorFamily::$prior,
                        prior_scale: $prior_scale,
                        description: $description,
                    }),*
                }
            }
        }
    };
}

// The default colocalization probabilities are those that Frieda et al. (2017) measured for MEMOIR.
declare_parameters! {
    Rate "rate" in "all": "edits of an intact target per unit of time",
        default 0.5, bounds [1e-6, 100.0], neutral None, prior LogNormal(1.0);
    Fade "fade" in "all": "log ratio of the edit rate at the start to the edit rate at the end",
        default 0.0, bounds [-10.0, 10.0], neutral Some(0.0), prior Student(0.4);
    Stem "stem" in "synchronous": "generations of editing before the first division",
        default 0.3, bounds [0.0, 100.0], neutral Some(0.0), prior LogNormal(1.5);
    ColonySpread "colony_spread" in "all": "coefficient of variation of the edit rate between colonies",
        default 0.2, bounds [0.0, 10.0], neutral Some(0.0), prior LogNormal(1.0);
    CellSpread "cell_spread" in "all": "coefficient of variation of the edit rate between branches",
        default 0.2, bounds [0.0, 10.0], neutral Some(0.0), prior LogNormal(1.0);
    Integrations "integrations" in "counts": "number of integrations of a barcode",
        default 1.0, bounds [1.0, MAX_INTEGRATIONS as f64], neutral Some(1.0), prior Shrinkage(2.0);
    IntactColocalization "intact_colocalization" in "counts":
        "probability that a transcript of an intact scratchpad colocalizes",
        default 0.87, bounds [0.5, 1.0], neutral None, prior Beta(100.0);
    CollapsedColocalization "collapsed_colocalization" in "counts":
        "probability that a transcript of a collapsed scratchpad colocalizes",
        default 0.05, bounds [0.0, 0.49], neutral None, prior Beta(100.0);
    ExpressionShape "expression_shape" in "counts": "gamma shape of the expression level of one integration",
        default 2.0, bounds [0.25, 32.0], neutral None, prior LogNormal(1.0);
    Diversity "diversity" in "characters": "odds that two edits of a site have different outcomes",
        default 2.0, bounds [1e-3, 1e6], neutral None, prior LogNormal(1.0);
    Misread "misread" in "characters": "probability that a call is independent of the true state",
        default 0.003, bounds [0.0, 0.99], neutral Some(0.0), prior LogNormal(1.0);
    MisreadSpread "misread_spread" in "characters": "coefficient of variation of misread between colonies",
        default 0.7, bounds [0.0, 10.0], neutral Some(0.0), prior LogNormal(1.0);
    Outliers "outliers" in "characters": "probability that a cell is an outlier without inheriting it",
        default 0.02, bounds [0.0, 0.99], neutral Some(0.0), prior LogNormal(1.0);
    OutlierSpread "outlier_spread" in "characters": "coefficient of variation of outliers between colonies",
        default 0.7, bounds [0.0, 10.0], neutral Some(0.0), prior LogNormal(1.0);
    OutlierOnset "outlier_onset" in "characters": "rate at which a lineage becomes a heritable outlier",
        default 0.01, bounds [0.0, 100.0], neutral Some(0.0), prior Gamma(0.5);
    OutlierMisread "outlier_misread" in "characters": "probability of a misread in an outlier cell",
        default 0.7, bounds [0.0, 0.99], neutral None, prior Beta(30.0);
    Doublets "doublets" in "characters": "probability that a cell is a doublet of two cells of its colony",
        default 0.005, bounds [0.0, 0.99], neutral Some(0.0), prior LogNormal(1.5);
    DoubletSpread "doublet_spread" in "characters": "coefficient of variation of doublets between colonies",
        default 0.5, bounds [0.0, 10.0], neutral Some(0.0), prior LogNormal(1.0);
    Dropout "dropout" in "characters": "probability that an active cassette is not observed in a cell",
        default 0.05, bounds [0.0, 0.99], neutral Some(0.0), prior LogNormal(1.0);
    DropoutSpread "dropout_spread" in "characters": "coefficient of variation of dropout between cassettes",
        default 0.3, bounds [0.0, 10.0], neutral Some(0.0), prior LogNormal(1.0);
    Silencing "silencing" in "characters": "heritable losses of a cassette per unit of time",
        default 0.05, bounds [0.0, 100.0], neutral Some(0.0), prior Gamma(0.5);
    DeletionRate "deletion_rate" in "deletions": "deletions of one span of sites per unit of time",
        default 0.05, bounds [0.0, 100.0], neutral None, prior Gamma(0.5);
    DeletionDiversity "deletion_diversity" in "deletions": "odds that two deletions of a span differ",
        default 20.0, bounds [1e-3, 1e6], neutral None, prior LogNormal(1.5);
    TapeLength "tape_length" in "tapes": "consecutive sites per tape, if the recording names no cassettes",
        default 5.0, bounds [2.0, MAX_TAPE_LENGTH as f64], neutral None, prior Shrinkage(1.0);
    Divisions "divisions" in "timed": "mean number of cell cycles in the experiment",
        default 4.0, bounds [0.5, 40.0], neutral None, prior Shrinkage(0.5);
    DivisionsSpread "divisions_spread" in "timed": "coefficient of variation of divisions between colonies",
        default 0.25, bounds [0.0, 10.0], neutral Some(0.0), prior Shrinkage(2.0);
    CycleSpread "cycle_spread" in "timed": "coefficient of variation of the cell cycle length",
        default 0.25, bounds [0.0, 1.0], neutral None, prior LogitNormal(1.0);
    Sampled "sampled" in "timed": "fraction of the living cells that are sampled",
        default 0.6, bounds [1e-6, 1.0], neutral Some(1.0), prior LogitNormal(2.0);
    Death "death" in "timed": "probability that a cell cycle ends in death",
        default 0.05, bounds [0.0, 0.99], neutral Some(0.0), prior LogitNormal(1.0);
    GrowthChange "growth_change" in "timed": "probability that a daughter changes to the other division rate",
        default 0.003, bounds [0.0, 0.5], neutral Some(0.0), prior LogitNormal(1.0);
    GrowthRatio "growth_ratio" in "timed": "the other division rate, relative to the founder's",
        default 1.5, bounds [0.1, 10.0], neutral Some(1.0), prior LogNormal(0.4);
}

impl Parameter {
    /// The rates that all columns of a partition share, in the order in which they are sampled.
    pub(crate) const SHARED_RATES: [Self; 3] = [Self::Silencing, Self::OutlierOnset, Self::DeletionRate];

    /// The parameter with this name. An unknown name is an error.
    pub fn from_name(name: &str) -> Result<Self> {
        Self::ALL.iter().copied().find(|parameter| parameter.spec().name == name).ok_or_else(|| {
            let names: Vec<_> = Self::ALL.iter().map(|parameter| parameter.spec().name).collect();
            Error::InvalidInput(format!("unknown model parameter {name:?}; use one of {}", names.join(", ")))
        })
    }
}

/// One value for each [`Parameter`].
#[derive(Debug, Clone, Copy)]
pub struct ParameterTable<T = f64>([T; Parameter::ALL.len()]);

impl<T> ParameterTable<T> {
    /// Calls `get_value` once for each parameter.
    pub fn from_fn(mut get_value: impl FnMut(Parameter) -> T) -> Self {
        Self(std::array::from_fn(|index| get_value(Parameter::ALL[index])))
    }
}

impl ParameterTable {
    /// Builds the table from `(name, value)` pairs. An unknown or absent name is an error.
    pub fn from_named_values<'a>(pairs: impl IntoIterator<Item = (&'a str, f64)>) -> Result<Self> {
        let mut given = ParameterTable::from_fn(|_| None);
        for (name, value) in pairs {
            given[Parameter::from_name(name)?] = Some(value);
        }
        let mut table = Self::from_fn(|parameter| parameter.spec().default);
        for &parameter in Parameter::ALL {
            table[parameter] = given[parameter].ok_or_else(|| {
                let name = parameter.spec().name;
                Error::InvalidInput(format!("the model has no value for the parameter {name:?}; add one"))
            })?;
        }
        Ok(table)
    }
}

impl<T> Index<Parameter> for ParameterTable<T> {
    type Output = T;

    fn index(&self, parameter: Parameter) -> &T {
        &self.0[parameter as usize]
    }
}

impl<T> IndexMut<Parameter> for ParameterTable<T> {
    fn index_mut(&mut self, parameter: Parameter) -> &mut T {
        &mut self.0[parameter as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parameter_specs_have_defaults_and_neutral_values_within_bounds() {
        for spec in Parameter::ALL.iter().map(|parameter| parameter.spec()) {
            let bounds = spec.lower_bound..=spec.upper_bound;
            assert!(bounds.contains(&spec.default), "{}", spec.name);
            assert!(spec.neutral.is_none_or(|neutral| bounds.contains(&neutral)), "{}", spec.name);
        }
    }
}
