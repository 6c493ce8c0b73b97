//! A thread pool that returns its tasks in the order in which they were given.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread;

/// The most threads. One reader of a log cannot keep more busy.
const MAX_THREADS: usize = 8;

type Work<T> = Box<dyn FnMut(&mut T)>;

/// Runs a function on tasks, round-robin. A task is returned whole, so its buffers can be reused.
pub struct ThreadPool<T> {
    threads: Vec<(Sender<T>, Receiver<T>)>,
    /// With no threads, the caller does the work.
    own_work: Option<Work<T>>,
    given: usize,
    taken: usize,
}

impl<T: Send + 'static> ThreadPool<T> {
    /// Starts the threads. `worker` makes the function of each one.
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
        let own_work = (threads == 0).then(|| Box::new(worker()) as _);
        Self {
            threads: (0..threads.min(MAX_THREADS)).map(start).collect(),
            own_work,
            given: 0,
            taken: 0,
        }
    }

    /// The number of workers. That many tasks in a row reach every one of them.
    pub fn workers(&self) -> usize {
        self.threads.len().max(1)
    }

    /// Queues a task. If the queue is full, this waits for the oldest task and returns it.
    pub fn give(&mut self, mut task: T) -> Option<T> {
        if let Some(work) = &mut self.own_work {
            work(&mut task);
            return Some(task);
        }
        // A second task lets a thread go on while its first one is collected.
        let is_full = self.given - self.taken == 2 * self.threads.len();
        let oldest = is_full.then(|| self.take()).flatten();
        let (give, _) = &self.threads[self.given % self.threads.len()];
        assert!(give.send(task).is_ok(), "a worker has panicked");
        self.given += 1;
        oldest
    }

    /// Waits for the oldest task, if there is one.
    pub fn take(&mut self) -> Option<T> {
        (self.taken < self.given).then(|| {
            let (_, take) = &self.threads[self.taken % self.threads.len()];
            self.taken += 1;
            take.recv().expect("a worker has panicked")
        })
    }
}
