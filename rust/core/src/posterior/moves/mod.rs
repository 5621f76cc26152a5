//! MCMC moves.
//!
//! `regraft`, `swap` and `cell_status` integrate over the hidden states, and leave the partial likelihoods
//! consistent with the chain's state. `node_heights`, `rates` and `rearrangement` condition on a stochastic mapping, and
//! leave the partial likelihoods out of date.

pub(super) mod cell_status;
pub(super) mod graft_search;
pub(super) mod height_posterior;
pub(super) mod node_heights;
pub(super) mod rates;
pub(super) mod rearrangement;
pub(super) mod regraft;
pub(super) mod swap;
