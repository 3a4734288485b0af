//! A real scheduler and real executors, as separate processes on loopback, over a shared folder.

mod credentials;
mod faults;
mod loads;
mod processes;
mod queries;
mod sessions;
