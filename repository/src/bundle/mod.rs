//! The bundle module.
