//! Work on all cores, whose results keep their order.

use std::num::NonZeroUsize;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{LazyLock, Mutex, PoisonError};
use std::thread;

pub fn cores() -> usize {
    static CORES: LazyLock<usize> =
        LazyLock::new(|| thread::available_parallelism().map_or(1, NonZeroUsize::get));
    *CORES
}

pub fn map<T: Send, R: Send>(items: Vec<T>, work: impl Fn(T) -> R + Sync) -> Vec<R> {
    let helpers = cores().min(items.len()).saturating_sub(1);
    let queue = Mutex::new(items.into_iter().enumerate());
    let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).next();
    let drain = || Vec::from_iter(std::iter::from_fn(next).map(|(n, item)| (n, work(item))));
    let mut results = thread::scope(|scope| {
        let threads = Vec::from_iter((0..helpers).map(|_| scope.spawn(drain)));
        let mut results = drain();
        for thread in threads {
            results.extend(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        results
    });
    results.sort_by_key(|&(place, _)| place);
    results.into_iter().map(|(_, result)| result).collect()
}

/// Threads that take tasks in turn. A task comes back whole, so that its buffers are used again.
pub struct Pool<T> {
    workers: Vec<(Sender<T>, Receiver<T>)>,
    given: usize,
    taken: usize,
}

impl<T: Send + 'static> Pool<T> {
    /// One reader of a log cannot keep more busy.
    const MAX_WORKERS: usize = 8;

    /// `worker` makes the function of each thread.
    pub fn new<W: FnMut(&mut T) + Send + 'static>(threads: usize, worker: impl Fn() -> W) -> Self {
        let start = |_| {
            let ((give, tasks), (done, take), mut work) = (channel::<T>(), channel(), worker());
            thread::spawn(move || {
                tasks.into_iter().try_for_each(|mut task| {
                    work(&mut task);
                    done.send(task).map_err(drop)
                })
            });
            (give, take)
        };
        Self {
            workers: (0..threads.min(Self::MAX_WORKERS)).map(start).collect(),
            given: 0,
            taken: 0,
        }
    }

    /// If every worker has a task, this first waits for the oldest, and returns that.
    pub fn give(&mut self, task: T) -> Option<T> {
        let oldest = (self.given - self.taken == self.workers.len()).then(|| self.take()).flatten();
        let (give, _) = &self.workers[self.given % self.workers.len()];
        assert!(give.send(task).is_ok(), "a worker has panicked");
        self.given += 1;
        oldest
    }

    /// Waits for the oldest task, if there is one.
    pub fn take(&mut self) -> Option<T> {
        let (_, take) = &self.workers[self.taken % self.workers.len()];
        let task =
            (self.taken < self.given).then(|| take.recv().expect("a worker has panicked"))?;
        self.taken += 1;
        Some(task)
    }
}
