//! The guards, against a kernel that runs any code it likes: `tests/hostile`, in our own guest.
//!
//! `docs/threat-model.md` says which threat each test answers.

mod boards;
mod deadline;
mod endings;
mod fuzz;
mod intruder;
mod leaks;
mod memory;
mod pool;
mod routes;
mod secrets;
mod siege;
mod synchronous;
mod trial;
