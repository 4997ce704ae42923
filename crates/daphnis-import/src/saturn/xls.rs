//! Opens an `.xls` file, also one from jxl, the library with which Saturn exports.

use std::io::Cursor;

use calamine::{Reader, Sheets, Xls};

pub const MAGIC: &[u8] = b"\xd0\xcf\x11\xe0";

// Offsets in the compound file's header, and in an entry of its directory.
const SECTOR_SHIFT: usize = 30;
const FIRST_DIRECTORY_SECTOR: usize = 48;
const SIBLINGS: std::ops::Range<usize> = 68..76;
const CHILD: std::ops::Range<usize> = 76..80;
const ENTRY_BYTES: usize = 128;

pub fn open(bytes: &[u8]) -> Result<Sheets<Cursor<Vec<u8>>>, calamine::Error> {
    let mut bytes = bytes.to_vec();
    keep_only_the_workbook(&mut bytes);
    Ok(Sheets::Xls(Xls::new(Cursor::new(bytes))?))
}

/// The file's streams are listed in a tree, which jxl sorts wrongly and calamine then refuses. A tree of one is sorted.
fn keep_only_the_workbook(bytes: &mut [u8]) -> Option<()> {
    let sector_bytes = 1_usize.checked_shl((*bytes.get(SECTOR_SHIFT)?).into())?;
    let sector = u32::from_le_bytes(*bytes.get(FIRST_DIRECTORY_SECTOR..)?.first_chunk()?);
    let start = sector_bytes.checked_mul(sector.checked_add(1)?.try_into().ok()?)?;
    let mut entries = bytes.get_mut(start..)?.get_mut(..sector_bytes)?.chunks_exact_mut(ENTRY_BYTES);
    let root = entries.next()?;
    let name: Vec<_> = "Workbook\0".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let (index, workbook) = (1_u32..).zip(entries).find(|(_, entry)| entry.starts_with(&name))?;
    root[CHILD].copy_from_slice(&index.to_le_bytes());
    workbook[SIBLINGS].fill(0xff);
    Some(())
}
