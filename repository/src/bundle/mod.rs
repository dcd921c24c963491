//! The bundle module.

mod retention;
