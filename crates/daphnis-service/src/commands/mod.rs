//! Every change to a namespace or to the accounts is a [`command::Command`], and goes through `execute`.

mod accounts;
mod apply;
mod apply_lock;
mod calendars;
mod channels;
pub mod command;
mod declare_dead;
mod drills;
mod execute;
mod fleet;
mod on_call;
pub mod pause;
mod policy;
mod pools;
mod reload;
mod replay;
pub mod reply;
mod restore;
mod runs;
mod supply;
mod switch;
