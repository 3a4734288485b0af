//! How far an import has come, and what it has to tell.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

/// The state of an [`Import`](super::Import), to poll from any thread. Cheap to clone.
#[derive(Clone, Debug, Default)]
pub struct ImportProgress(Arc<State>);

#[derive(Debug, Default)]
struct State {
    finding_types: AtomicBool,
    bytes_read: AtomicU64,
    bytes: AtomicU64,
    rows: AtomicU64,
    notes: Mutex<Vec<String>>,
}

impl ImportProgress {
    /// Whether this is the first of the two passes over text files, which finds the columns' types.
    pub fn is_finding_types(&self) -> bool {
        self.0.finding_types.load(Relaxed)
    }

    /// How many bytes this pass has read, and how many it has to. The second is 0 until that is known.
    pub fn bytes(&self) -> (u64, u64) {
        let total = self.0.bytes.load(Relaxed);
        (self.0.bytes_read.load(Relaxed).min(total), total)
    }

    /// How many rows have been handed on.
    pub fn rows(&self) -> u64 {
        self.0.rows.load(Relaxed)
    }

    /// What the user should be told: files and rows left out, and why a column of mostly numbers is text.
    pub fn notes(&self) -> Vec<String> {
        self.0.notes.lock().clone()
    }

    pub(super) fn reset(&self) {
        self.0.notes.lock().clear();
        self.start_pass(false, 0);
    }

    pub(super) fn start_pass(&self, finding_types: bool, bytes: u64) {
        self.0.bytes_read.store(0, Relaxed);
        self.0.rows.store(0, Relaxed);
        self.0.bytes.store(bytes, Relaxed);
        self.0.finding_types.store(finding_types, Relaxed);
    }

    pub(super) fn add_bytes(&self, bytes: u64) {
        self.0.bytes_read.fetch_add(bytes, Relaxed);
    }

    pub(super) fn add_rows(&self, rows: usize) {
        self.0.rows.fetch_add(rows as u64, Relaxed);
    }

    pub(super) fn note(&self, note: String) {
        self.0.notes.lock().push(note);
    }
}
