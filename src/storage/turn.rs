//! Lets a writer that keeps losing races ask the others to wait for it.
//!
//! The claim is a file that is empty while nobody has the turn. Its holder keeps changing it, and others wait for as
//! long as they see it change, so no clocks need agree and a killed holder delays them only once. Commits are safe
//! without it, so a failure to read or write it is ignored.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use bytes::Bytes;
use object_store::PutMode;
use tokio::task::JoinHandle;

use super::{Store, back_off, blocking, pause};
use crate::Result;
use crate::manifest::{layout, unique_id};

/// How often the holder changes its claim.
const HEARTBEAT: Duration = Duration::from_secs(1);

/// A claim that stays the same for this long has lost its holder.
const SILENCE: Duration = Duration::from_secs(5);

/// The least and the most time between a waiter's looks at the claim.
const POLL: (Duration, Duration) = (Duration::from_millis(10), Duration::from_millis(400));

/// While this is held, other writers wait before they commit. Dropping it ends the turn in the background.
pub(crate) struct Turn {
    held: mpsc::Sender<()>,
    keeper: JoinHandle<()>,
}

impl Turn {
    /// Whether its time has run out.
    pub(crate) fn is_over(&self) -> bool {
        self.keeper.is_finished()
    }

    pub(crate) async fn end(self) {
        drop(self.held);
        let _ = self.keeper.await;
    }
}

impl Store {
    /// Takes the turn for at most `longest`, whoever has it: two holders just race. `None` outside a Tokio runtime.
    pub(crate) async fn take_turn(&self, longest: Duration) -> Result<Option<Turn>> {
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return Ok(None) };
        let started = Instant::now();
        self.renew_claim().await;
        let (request_time, (held, is_held)) = (started.elapsed(), mpsc::channel());
        let turn = Turn { held, keeper: runtime.spawn(self.clone().keep_turn(is_held, started + longest)) };
        // Writers that are past their look at the claim need a few requests to finish.
        pause(4 * request_time + POLL.0).await?;
        Ok(Some(turn))
    }

    async fn keep_turn(self, mut is_held: mpsc::Receiver<()>, deadline: Instant) {
        while let Ok((Err(RecvTimeoutError::Timeout), receiver)) =
            blocking(move || Ok((is_held.recv_timeout(HEARTBEAT), is_held))).await
            && Instant::now() < deadline
        {
            is_held = receiver;
            self.renew_claim().await;
        }
        self.write_claim(&[]).await;
    }

    /// Waits while another writer has the turn. If none has, this costs one system call and no request.
    pub(crate) async fn wait_for_turn(&self) -> Result<()> {
        if matches!(self, Self::Remote(remote) if !remote.turn_is_claimed.load(Relaxed)) {
            return Ok(());
        }
        let started = Instant::now();
        let (mut last_claim, mut changed_at) = (Bytes::new(), started);
        while let Some(claim) = self.read_claim().await.filter(|claim| !claim.is_empty()) {
            if claim != last_claim {
                (last_claim, changed_at) = (claim, Instant::now());
            } else if changed_at.elapsed() > SILENCE {
                self.write_claim(&[]).await;
                break;
            }
            back_off((started.elapsed() / 4).clamp(POLL.0, POLL.1)).await?;
        }
        Ok(())
    }

    async fn read_claim(&self) -> Option<Bytes> {
        match self {
            Self::Local(local) => std::fs::read(local.path(layout::TURN)).ok().map(Bytes::from),
            Self::Remote(remote) => Some(remote.get(layout::TURN).await.ok()??.0),
        }
    }

    async fn renew_claim(&self) {
        self.write_claim(&unique_id().to_le_bytes()).await;
    }

    async fn write_claim(&self, claim: &[u8]) {
        match self {
            Self::Local(local) => drop(local.overwrite(layout::TURN, claim)),
            Self::Remote(remote) => drop(remote.put(layout::TURN, claim.to_vec().into(), PutMode::Overwrite).await),
        }
    }
}
