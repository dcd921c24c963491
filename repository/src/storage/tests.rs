//! Tests of the whole module, on a disk that fails.
