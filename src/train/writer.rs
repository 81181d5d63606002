//! Writes a run's files on a thread of its own, in the order they were asked for.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::JoinHandle;

use anyhow::{Result, anyhow};

use super::checkpoint::Checkpoint;
use super::files::Files;
use super::folder::RunFolder;

type Entry = Box<dyn FnOnce(&mut Files) -> Result<()> + Send>;

pub struct Writer {
    entries: Option<Sender<Entry>>,
    thread: Option<JoinHandle<Result<()>>>,
    last_save: Option<Receiver<()>>,
    pub saved_step: u64,
}

impl Writer {
    pub fn start(folder: &Arc<RunFolder>, start: &Checkpoint) -> Result<Self> {
        let mut files = Files::open(&folder.path, start)?;
        let folder = folder.clone();
        let (entries, incoming) = mpsc::channel();
        let write = move |entry: Entry| folder.check_held().and_then(|()| entry(&mut files));
        let thread = std::thread::Builder::new().spawn(move || incoming.into_iter().try_for_each(write))?;
        Ok(Self { entries: Some(entries), thread: Some(thread), last_save: None, saved_step: start.history.step })
    }

    pub fn write(&mut self, entry: impl FnOnce(&mut Files) -> Result<()> + Send + 'static) -> Result<()> {
        match self.entries.as_ref().map(|entries| entries.send(Box::new(entry))) {
            Some(Ok(())) => Ok(()),
            _ => Err(self.failure()),
        }
    }

    /// Waits for the previous checkpoint first, so that a slow disk cannot fill the memory with them.
    pub fn save(&mut self, checkpoint: Arc<Checkpoint>) -> Result<()> {
        if let Some(marker) = self.last_save.take() {
            self.wait_for(marker)?;
        }
        self.saved_step = checkpoint.history.step;
        self.write(move |files| files.save(&checkpoint))?;
        self.last_save = Some(self.mark()?);
        Ok(())
    }

    pub fn flush(&mut self) -> Result<()> {
        let marker = self.mark()?;
        self.wait_for(marker)
    }

    /// Fails if anything could not be written.
    pub fn check(&mut self) -> Result<()> {
        if self.thread.as_ref().is_none_or(JoinHandle::is_finished) { Err(self.failure()) } else { Ok(()) }
    }

    /// Answered when all before it is written.
    fn mark(&mut self) -> Result<Receiver<()>> {
        let (marker, reached) = mpsc::channel();
        self.write(move |_| {
            let _ = marker.send(());
            Ok(())
        })?;
        Ok(reached)
    }

    fn wait_for(&mut self, marker: Receiver<()>) -> Result<()> {
        marker.recv().map_err(|_| self.failure())
    }

    fn failure(&mut self) -> anyhow::Error {
        self.stop().unwrap_or_else(|| anyhow!("the thread that writes the run has stopped"))
    }

    fn stop(&mut self) -> Option<anyhow::Error> {
        self.entries = None;
        self.thread.take()?.join().ok()?.err()
    }
}

/// A run that fails still gets what it had handed over.
impl Drop for Writer {
    fn drop(&mut self) {
        self.stop();
    }
}
