//! The DataFusion adapter.
