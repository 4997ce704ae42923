//! This module defines what a command returns.

use daphnis_model::{
    access::{NamespaceRow, NewToken, TokenRow},
    api::{
        Accepted, Acknowledged, Backfill, Change, DeclaredDead, Drill, LogMatches, PauseRow, SilenceRow, StopProgress,
        Stopped, Switched,
    },
};

/// Each type that a command can reply with implements this trait. `()` accepts every reply.
pub trait FromReply: Sized {
    fn from_reply(reply: Reply) -> Option<Self>;
}

macro_rules! replies {
    ($($variant:ident($type:ty),)+) => {
        pub enum Reply {
            Done,
            $($variant($type),)+
        }

        $(impl From<$type> for Reply {
            fn from(value: $type) -> Self {
                Self::$variant(value)
            }
        }

        impl FromReply for $type {
            fn from_reply(reply: Reply) -> Option<Self> {
                if let Reply::$variant(value) = reply { Some(value) } else { None }
            }
        })+
    };
}

replies! {
    Change(Change),
    Changes(Vec<Change>),
    Switched(Switched),
    Accepted(Accepted),
    Stop(StopProgress),
    Stops(Stopped),
    Pauses(Vec<PauseRow>),
    Silence(SilenceRow),
    Acknowledged(Acknowledged),
    Matches(LogMatches),
    Backfill(Backfill),
    DeclaredDead(DeclaredDead),
    Drill(Drill),
    NewToken(NewToken),
    Token(TokenRow),
    Namespace(NamespaceRow),
}

impl From<()> for Reply {
    fn from((): ()) -> Self {
        Self::Done
    }
}

impl FromReply for () {
    fn from_reply(_: Reply) -> Option<Self> {
        Some(())
    }
}
