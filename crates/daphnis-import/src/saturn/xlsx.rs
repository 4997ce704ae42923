//! Opens an `.xlsx` that is safe to read whole. A small file can stand for a huge one.

use std::io::{Cursor, Read};

use calamine::{Error, Reader, Xlsx};

const UNZIPPED_BYTES: u64 = 256 << 20;
/// A sheet is read as a rectangle, from its first cell to its last.
const CELLS: u64 = 10_000_000;

pub fn open(bytes: &[u8]) -> Result<Xlsx<Cursor<Vec<u8>>>, Error> {
    let (mut archive, mut left) =
        (zip::ZipArchive::new(Cursor::new(bytes)).map_err(std::io::Error::from)?, UNZIPPED_BYTES);
    for index in 0..archive.len() {
        let part = archive.by_index(index).map_err(std::io::Error::from)?;
        let size = std::io::copy(&mut part.take(left + 1), &mut std::io::sink())?;
        left = left.checked_sub(size).ok_or(Error::Msg("unzipped, it is over the limit of 256 MiB"))?;
    }
    let mut workbook = Xlsx::new(Cursor::new(bytes.to_vec()))?;
    for name in workbook.sheet_names() {
        // A chart is a sheet too, with no cells.
        let Ok(mut cells) = workbook.worksheet_cells_reader(&name) else { continue };
        let (mut rows, mut columns) = (0, 0);
        while let Some(cell) = cells.next_cell()? {
            if *cell.get_value() != calamine::DataRef::Empty {
                let (row, column) = cell.get_position();
                (rows, columns) = (rows.max(u64::from(row) + 1), columns.max(u64::from(column) + 1));
            }
        }
        if rows.saturating_mul(columns) > CELLS {
            return Err(Error::Msg(
                "a sheet spans more than the limit of 10 million cells; clear those far from the jobs",
            ));
        }
    }
    Ok(workbook)
}
