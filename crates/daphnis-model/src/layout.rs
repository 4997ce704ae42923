//! The nodes of one namespace.

use crate::{
    chain::Receipt,
    fleet::MemberId,
    limits::{CONTROL_BYTES, JOB_BYTES, WRITE_BYTES},
    name::{Name, Uid, escape, unescape},
    seats::TicketId,
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum NodeKey {
    /// The namespace's own node, which holds its feature level.
    Format,
    Controls,
    Control(Name),
    Definitions,
    /// This node holds one revision of a job.
    Definition(Uid, u32),
    Records,
    /// This node holds the record of a job at one record index.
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
    /// This node holds the outcomes of a job that some dependants have not been told yet.
    Unsent(Uid),
    /// This node holds one page of shards' results.
    Outputs(Uid, u32),
    Journal,
    /// This node holds a batch of events. The fields are the writer, the batch's number, and its size in bytes.
    Batch(Uid, u64, u32),
    Servers,
    Server(Uid),
    FleetOrders,
    /// This node holds a number that is at least the highest fence of any deleted job.
    Floor,
    /// This node holds the last revisions of deleted jobs. The first deletion creates the node.
    Retired,
    /// This node holds all calendars. The first calendar creates the node.
    Calendars,
    /// This node holds the sizes of all pools. The first pool creates the node.
    Pools,
    Seats,
    Ticket(TicketId),
    KeyFolders,
    /// This folder holds the markers of a job's unfinished keys, and the pages of its listing.
    Keys(Uid),
    /// The fields are the job, the index of the key's record, and the key's hash. The node is empty.
    Marker(Uid, u32, Uid),
    ListPage(Uid, u32),
    /// The server that is creating, changing or deleting jobs holds this ephemeral node.
    ApplyLock,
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

/// A namespace gets these folders together with feature level 2, because an older server could not delete them.
pub const LATER_FOLDERS: [(NodeKey, &str); 2] = [(NodeKey::Seats, "seats"), (NodeKey::KeyFolders, "keys")];

fn folders() -> impl Iterator<Item = (NodeKey, &'static str)> {
    FOLDERS.into_iter().chain(LATER_FOLDERS)
}

impl NodeKey {
    /// Returns the nodes that every namespace has from the start, with their data. Parents come first.
    pub fn skeleton() -> impl Iterator<Item = (Self, &'static [u8])> {
        let folders = FOLDERS.into_iter().map(|(key, _)| (key, &b""[..]));
        let root = (Self::Format, &br#"{"format":1}"#[..]);
        [root].into_iter().chain(folders).chain([(Self::FleetOrders, &b"{}"[..]), (Self::Floor, &b"0"[..])])
    }

    /// Estimates the most that reading this node can return. A reader uses the estimate to limit the size of a reply.
    pub fn most_bytes(&self) -> usize {
        match self {
            Self::Batch(.., bytes) => *bytes as usize,
            Self::Record(..) | Self::NameHold(_) | Self::Server(_) | Self::Placement(_) => 16 << 10,
            // Only version 0.1.0 wrote pages this large.
            Self::Page(..) => 64 << 10,
            Self::Definition(..) | Self::Member(_) | Self::Tally(_) => JOB_BYTES,
            Self::Receipt(_) => 32 << 10,
            Self::Outputs(..) | Self::ListPage(..) => JOB_BYTES,
            Self::Ticket(_) | Self::Marker(..) => 2 << 10,
            Self::Control(_) => CONTROL_BYTES,
            _ => WRITE_BYTES,
        }
    }

    /// Returns how many of the first `keys` can be read within `bytes`. That is at least one, unless there is none.
    pub fn fitting(keys: &[Self], bytes: usize) -> usize {
        let totals = keys.iter().scan(0, |total, key| {
            *total += key.most_bytes();
            Some(*total)
        });
        totals.take_while(|total| *total <= bytes).count().max(1).min(keys.len())
    }

    /// Returns whether this node is a folder. Reading a folder lists its children, and a watch covers all that is below
    /// it.
    pub fn is_folder(&self) -> bool {
        matches!(self, Self::Placement(_) | Self::Keys(_)) || folders().any(|(key, _)| key == *self)
    }

    /// Returns the record of the key, if this node is a marker.
    pub fn marked_record(&self) -> Option<Self> {
        if let Self::Marker(job, record_index, _) = self { Some(Self::Record(*job, *record_index)) } else { None }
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
            Self::Tally(_) | Self::Unsent(_) | Self::Outputs(..) => Self::Tallies,
            Self::Batch(..) => Self::Journal,
            Self::Server(_) => Self::Servers,
            Self::Ticket(_) => Self::Seats,
            Self::Keys(_) => Self::KeyFolders,
            Self::Marker(job, ..) | Self::ListPage(job, _) => Self::Keys(*job),
            _ => return None,
        })
    }

    /// Returns the path below the namespace's node, with a leading slash.
    pub fn path(&self) -> String {
        self.path_below("")
    }

    /// Returns the path of the node in the namespace whose node is at `root`.
    pub fn path_below(&self, root: &str) -> String {
        let name = match self {
            Self::Format => return root.into(),
            Self::Control(name) | Self::NameHold(name) => escape(name),
            Self::Definition(job, number) | Self::Record(job, number) | Self::Outputs(job, number) => {
                format!("{job}.{number}")
            }
            Self::Member(member) | Self::Placement(member) => member.to_string(),
            Self::Page(_, page) => page.to_string(),
            Self::Receipt(receipt) => receipt.to_string(),
            Self::Tally(uid) | Self::Server(uid) | Self::Keys(uid) => uid.to_string(),
            Self::Ticket(TicketId { job, record_index, number }) => format!("{job}.{record_index}.{number}"),
            Self::Marker(_, record_index, hash) => format!("{record_index}.{hash}"),
            Self::ListPage(_, page) => format!("page.{page}"),
            Self::Pools => "pools".into(),
            Self::Batch(writer, number, bytes) => format!("{writer}.{number}.{bytes}"),
            Self::Unsent(job) => format!("{job}.unsent"),
            Self::Calendars => "calendars".into(),
            Self::FleetOrders => "fleet".into(),
            Self::Floor => "floor".into(),
            Self::Retired => "retired".into(),
            Self::ApplyLock => "apply-lock".into(),
            folder => folders().find(|(key, _)| key == folder).map_or("", |(_, name)| name).into(),
        };
        [self.parent().map(|parent| parent.path_below(root)).as_deref().unwrap_or(root), "/", &name].concat()
    }

    pub fn from_path(path: &str) -> Option<Self> {
        if path.is_empty() {
            return Some(Self::Format);
        }
        let mut names = path.strip_prefix('/')?.split('/');
        let top = match names.next()? {
            "fleet" => Self::FleetOrders,
            "floor" => Self::Floor,
            "calendars" => Self::Calendars,
            "retired" => Self::Retired,
            "apply-lock" => Self::ApplyLock,
            "pools" => Self::Pools,
            top => folders().find(|(_, name)| *name == top)?.0,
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
            Self::Tallies => match number {
                "" => Self::Tally(name.parse().ok()?),
                "unsent" => Self::Unsent(uid.parse().ok()?),
                page => Self::Outputs(uid.parse().ok()?, page.parse().ok()?),
            },
            Self::Journal => {
                let (number, bytes) = number.split_once('.')?;
                Self::Batch(uid.parse().ok()?, number.parse().ok()?, bytes.parse().ok()?)
            }
            Self::Servers => Self::Server(name.parse().ok()?),
            Self::Seats => {
                let (index, number) = number.split_once('.')?;
                let (job, record_index) = (uid.parse().ok()?, index.parse().ok()?);
                Self::Ticket(TicketId { job, record_index, number: number.parse().ok()? })
            }
            Self::KeyFolders => Self::Keys(name.parse().ok()?),
            Self::Keys(job) => match name.split_once('.')? {
                ("page", page) => Self::ListPage(*job, page.parse().ok()?),
                (record_index, hash) => Self::Marker(*job, record_index.parse().ok()?, hash.parse().ok()?),
            },
            _ => return None,
        })
    }
}

/// Returns the namespace that this child of the store's root stands for, or `None` for one of the cluster's own nodes.
pub fn namespace_at(segment: &str) -> Option<Name> {
    unescape(segment).filter(|name| escape(name) == segment)
}
