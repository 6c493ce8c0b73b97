//! Shows long work on standard error, if that is a terminal.

use std::io::{self, IsTerminal};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use hk_evidence::Log;
use indicatif::{ProgressBar, ProgressStyle};
use rustix::fs::FileType;

const TEMPLATE: &str = "{prefix} {wide_bar} {binary_bytes} of {binary_total_bytes}, {eta} left";
/// Quicker work shows no bar.
const DELAY: Duration = Duration::from_millis(700);

struct Screen {
    bar: Option<ProgressBar>,
    /// `None` once results have gone into a pipe, whose reader may be using the terminal.
    quiet_since: Option<Instant>,
}

fn screen() -> MutexGuard<'static, Screen> {
    static SCREEN: LazyLock<Mutex<Screen>> =
        LazyLock::new(|| Mutex::new(Screen { bar: None, quiet_since: Some(Instant::now()) }));
    SCREEN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn clear(screen: &mut Screen) {
    screen.bar.take().inspect(|bar| bar.finish_and_clear());
}

/// One piece of work. Its bar goes when it is dropped.
pub struct Progress(String);

impl Progress {
    pub fn new(task: impl Into<String>) -> Self {
        drop(screen());
        Self(task.into())
    }

    /// For work that tells how far in the log it has got.
    pub fn of_positions<'p>(&'p self, log: &Log) -> impl Fn(u64) + use<'p> {
        let (start, end) = (log.contents().start(), log.contents().end);
        move |position| self.show(position.saturating_sub(start), end.saturating_sub(start))
    }

    pub fn show(&self, done_bytes: u64, total_bytes: u64) {
        let mut screen = screen();
        if screen.quiet_since.is_some_and(|since| since.elapsed() > DELAY) {
            let bar = screen.bar.get_or_insert_with(|| {
                let style = ProgressStyle::with_template(TEMPLATE).expect("it is a constant");
                let bar = ProgressBar::new(total_bytes).with_position(done_bytes);
                bar.reset_eta();
                bar.with_style(style).with_prefix(self.0.clone())
            });
            bar.set_length(total_bytes);
            bar.set_position(done_bytes);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        clear(&mut screen());
    }
}

/// Takes the bar off the screen before results are printed, unless those go to a file.
pub fn make_way() {
    static IS_FILE: LazyLock<bool> = LazyLock::new(|| {
        let mode =
            rustix::fs::fstat(io::stdout()).map(|stat| FileType::from_raw_mode(stat.st_mode));
        mode == Ok(FileType::RegularFile)
    });
    static IS_TERMINAL: LazyLock<bool> = LazyLock::new(|| io::stdout().is_terminal());
    if !*IS_FILE {
        let mut screen = screen();
        clear(&mut screen);
        screen.quiet_since = IS_TERMINAL.then(Instant::now);
    }
}
