//! The topic module.
