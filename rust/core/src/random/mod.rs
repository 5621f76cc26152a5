//! Seeded random number generators, and the distributions that the samplers draw from.

mod distributions;
mod seeding;

pub(crate) use distributions::{
    accept_proposal, compute_beta_shapes, sample_beta, sample_categorical, sample_categorical_from_logs,
    sample_exponential, sample_gamma, sample_random_walk_step,
};
pub use seeding::{RandomGenerator, create_generator, hash_name, order_by_name_hash};
