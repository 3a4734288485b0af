//! Every test that needs DataFusion. They are one binary because each binary takes long to link.

mod random;
mod reference;
mod search;
mod slt;
mod statements;
