//! The nodes of one namespace.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::{
    fleet::MemberId,
    journal::Receipt,
    limits::{CONTROL_BYTES, JOB_BYTES, WRITE_BYTES},
    name::{Name, Uid},
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum NodeKey {
    /// The namespace's own node, which holds its feature level.
    Format,
    Controls,
    Control(Name),
    Definitions,
    /// A job's revision.
    Definition(Uid, u32),
    Records,
    /// A job's record index.
    Record(Uid, u32),
    Members,
    Member(MemberId),
    Names,
    NameHold(Name),
    Placements,
    Placement(MemberId),
    Page(MemberId, u32),
    Receipts,
    Receipt(Receipt),
    Tallies,
    Tally(Uid),
    Journal,
    /// A writer's numbered batch of events, and its size in bytes.
    Batch(Uid, u64, u32),
    Servers,
    Server(Uid),
    FleetOrders,
    /// At least the highest fence of any deleted job.
    Floor,
}

const FOLDERS: [(NodeKey, &str); 10] = [
    (NodeKey::Controls, "controls"),
    (NodeKey::Definitions, "definitions"),
    (NodeKey::Records, "shards"),
    (NodeKey::Members, "executors"),
    (NodeKey::Names, "names"),
    (NodeKey::Placements, "placement"),
    (NodeKey::Receipts, "receipts"),
    (NodeKey::Tallies, "tallies"),
    (NodeKey::Journal, "journal"),
    (NodeKey::Servers, "servers"),
];

impl NodeKey {
    /// The nodes that every namespace has from the start, with their data. Parents come first.
    pub fn skeleton() -> impl Iterator<Item = (Self, &'static [u8])> {
        let folders = FOLDERS.into_iter().map(|(key, _)| (key, &b""[..]));
        let root = (Self::Format, &br#"{"format":1}"#[..]);
        [root].into_iter().chain(folders).chain([(Self::FleetOrders, &b"{}"[..]), (Self::Floor, &b"0"[..])])
    }

    /// About the most that reading this node can return, by which a reader bounds the size of a reply.
    pub fn most_bytes(&self) -> usize {
        match self {
            Self::Batch(.., bytes) => *bytes as usize,
            Self::Record(..) | Self::NameHold(_) | Self::Server(_) | Self::Placement(_) => 16 << 10,
            Self::Definition(..) | Self::Member(_) | Self::Page(..) | Self::Tally(_) => JOB_BYTES,
            Self::Control(_) => CONTROL_BYTES,
            _ => WRITE_BYTES,
        }
    }

    /// Reading a folder lists it, and watching one covers all that is below.
    pub fn is_folder(&self) -> bool {
        matches!(self, Self::Placement(_)) || FOLDERS.iter().any(|(key, _)| key == self)
    }

    pub fn parent(&self) -> Option<Self> {
        Some(match self {
            Self::Control(_) => Self::Controls,
            Self::Definition(..) => Self::Definitions,
            Self::Record(..) => Self::Records,
            Self::Member(_) => Self::Members,
            Self::NameHold(_) => Self::Names,
            Self::Placement(_) => Self::Placements,
            Self::Page(member, _) => Self::Placement(member.clone()),
            Self::Receipt(_) => Self::Receipts,
            Self::Tally(_) => Self::Tallies,
            Self::Batch(..) => Self::Journal,
            Self::Server(_) => Self::Servers,
            _ => return None,
        })
    }

    /// The path below the namespace's node, with a leading slash.
    pub fn path(&self) -> String {
        let name = match self {
            Self::Format => return String::new(),
            Self::Control(name) | Self::NameHold(name) => escape(name),
            Self::Definition(job, number) | Self::Record(job, number) => format!("{job}.{number}"),
            Self::Member(member) | Self::Placement(member) => member.to_string(),
            Self::Page(_, page) => page.to_string(),
            Self::Receipt(receipt) => receipt.to_string(),
            Self::Tally(uid) | Self::Server(uid) => uid.to_string(),
            Self::Batch(writer, number, bytes) => format!("{writer}.{number}.{bytes}"),
            Self::FleetOrders => "fleet".into(),
            Self::Floor => "floor".into(),
            folder => FOLDERS.iter().find(|(key, _)| key == folder).map_or("", |(_, name)| name).into(),
        };
        format!("{}/{name}", self.parent().map(|parent| parent.path()).unwrap_or_default())
    }

    pub fn from_path(path: &str) -> Option<Self> {
        if path.is_empty() {
            return Some(Self::Format);
        }
        let mut names = path.strip_prefix('/')?.split('/');
        let top = match names.next()? {
            "fleet" => Self::FleetOrders,
            "floor" => Self::Floor,
            top => FOLDERS.into_iter().find(|(_, name)| *name == top)?.0,
        };
        names.try_fold(top, |parent, name| parent.child(name))
    }

    pub fn child(&self, name: &str) -> Option<Self> {
        let (uid, number) = name.split_once('.').unwrap_or_default();
        Some(match self {
            Self::Controls => Self::Control(unescape(name)?),
            Self::Definitions => Self::Definition(uid.parse().ok()?, number.parse().ok()?),
            Self::Records => Self::Record(uid.parse().ok()?, number.parse().ok()?),
            Self::Members => Self::Member(name.parse().ok()?),
            Self::Names => Self::NameHold(unescape(name)?),
            Self::Placements => Self::Placement(name.parse().ok()?),
            Self::Placement(member) => Self::Page(member.clone(), name.parse().ok()?),
            Self::Receipts => Self::Receipt(name.parse().ok()?),
            Self::Tallies => Self::Tally(name.parse().ok()?),
            Self::Journal => {
                let (number, bytes) = number.split_once('.')?;
                Self::Batch(uid.parse().ok()?, number.parse().ok()?, bytes.parse().ok()?)
            }
            Self::Servers => Self::Server(name.parse().ok()?),
            _ => return None,
        })
    }
}

/// A name as one segment of a node's path, a URL or a header. ZooKeeper refuses some scripts and all emoji.
pub fn escape(text: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    utf8_percent_encode(text, ESCAPED).to_string()
}

pub fn unescape(segment: &str) -> Option<Name> {
    percent_decode_str(segment).decode_utf8().ok()?.parse().ok()
}
