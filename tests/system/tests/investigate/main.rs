//! The investigator's commands, on the demo's log and on a log of hostile names.

mod command_line;
mod demo;
mod feeds;
mod following;
mod hostile;
mod incidents;
mod manual;
mod queries;
mod readers;
mod readings;
mod schemas;
mod secrets;
mod sources;
