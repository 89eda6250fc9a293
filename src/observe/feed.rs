//! One reader of the store for any number of viewers.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use axum::body::Bytes;
use futures_util::stream::{self, Stream};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::Report;
use crate::{Fleet, StoreError};

const PERIOD: Duration = Duration::from_millis(500);
/// The least pause between readings, so that a very large fleet is not read without a break.
const REST: Duration = Duration::from_millis(100);
/// Viewers get a frame at least this often, so that they can tell a lost store from a lost stream.
const LONGEST_SILENCE: Duration = Duration::from_secs(2);

/// The fleet at one moment.
#[derive(Default)]
pub(super) struct Frame {
    /// When the breakers were read, by the store's clock.
    pub at: Option<SystemTime>,
    pub breakers: Arc<BTreeMap<String, Entry>>,
    /// Why the store could not be read. The rest is then from the last time that it could.
    pub error: Option<StoreError>,
    /// Made by the first viewer who needs it.
    pub hystrix: OnceLock<Bytes>,
}

pub(super) struct Entry {
    pub report: Report,
    pub json: String,
}

impl Frame {
    fn of(reports: Vec<Report>) -> Self {
        let at = reports.iter().filter(|it| it.state().is_some()).map(|it| it.snapshot().at).max();
        let entry = |report: Report| {
            let json = serde_json::to_string(&report.in_brief()).expect("a report is plain data");
            (report.snapshot().name.clone(), Entry { report, json })
        };
        Self { at, breakers: Arc::new(reports.into_iter().map(entry).collect()), ..Self::default() }
    }

    fn unreadable(&self) -> usize {
        self.breakers.values().filter(|entry| entry.report.state().is_none()).count()
    }

    fn kept_through(&self, error: StoreError) -> Self {
        let breakers = Arc::clone(&self.breakers);
        Self { at: self.at, breakers, error: Some(error), ..Self::default() }
    }
}

/// Holds only the newest frame, so a viewer who does not read holds up nobody and queues nothing.
type Latest = Option<Arc<Frame>>;

#[derive(Clone)]
pub(super) struct Feed {
    fleet: Fleet,
    /// While the reader runs, the receiver from which viewers clone theirs.
    running: Arc<Mutex<Option<watch::Receiver<Latest>>>>,
}

impl Feed {
    pub fn new(fleet: Fleet) -> Self {
        Self { fleet, running: Arc::default() }
    }

    /// The newest frame, and then each that is the newest when the viewer is ready for one.
    pub fn frames(&self) -> impl Stream<Item = Arc<Frame>> + use<> {
        let mut running = self.running.lock();
        // The reader also ends with the runtime that it was started on.
        running.take_if(|latest| latest.has_changed().is_err());
        let latest = running.get_or_insert_with(|| {
            let (frames, latest) = watch::channel(None);
            tokio::spawn(self.clone().read_while_watched(frames));
            latest
        });
        stream::unfold(latest.clone(), async |mut latest| {
            latest.changed().await.ok()?;
            let frame = latest.borrow_and_update().clone()?;
            Some((frame, latest))
        })
    }

    async fn read_while_watched(self, frames: watch::Sender<Latest>) {
        let publish = |frame| drop(frames.send_replace(Some(Arc::new(frame))));
        loop {
            let (started, last) = (Instant::now(), frames.borrow().clone().unwrap_or_default());
            let mut reading = pin!(self.read(&last));
            loop {
                match timeout(LONGEST_SILENCE, &mut reading).await {
                    Ok(read) => break publish(read.unwrap_or_else(|it| last.kept_through(it))),
                    Err(_) => {
                        publish(last.kept_through(StoreError::new("the store is slow to answer")))
                    }
                }
            }
            sleep(PERIOD.saturating_sub(started.elapsed()).max(REST)).await;
            // After the pause, so that viewers who come and go cannot hurry the next reading.
            if self.running.lock().take_if(|_| frames.receiver_count() == 1).is_some() {
                return;
            }
        }
    }

    async fn read(&self, last: &Frame) -> Result<Frame, StoreError> {
        let frame = Frame::of(Report::all(&self.fleet).await?);
        if frame.unreadable() <= last.unreadable() {
            return Ok(frame);
        }
        // The whole store may have failed part-way, and then the last figures are the ones to keep.
        Report::all(&self.fleet).await.map(Frame::of)
    }
}
