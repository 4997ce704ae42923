//! An amount of memory.

use std::{fmt, str::FromStr};

use bytesize::{ByteSize, GB, GIB, KB, KIB, MB, MIB};

/// A number of bytes, written like `512MiB`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Size(pub u64);

impl Size {
    /// Returns the size with a few digits, for a size that was measured.
    pub fn rounded(self) -> String {
        ByteSize(self.0).to_string()
    }
}

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if text.parse::<f64>().is_ok() {
            return Err(format!("`{text}` has no unit; write `{text}MiB` or `{text}GiB`"));
        }
        let size = text.parse::<ByteSize>().map(|size| Self(size.0));
        size.map_err(|_| format!("`{text}` is not a size; write it like 512MiB or 2GiB"))
    }
}

/// This form is exact, because it is stored.
impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(GIB, "GiB"), (GB, "GB"), (MIB, "MiB"), (MB, "MB"), (KIB, "KiB"), (KB, "kB")];
        let (unit, name) = units.into_iter().find(|(unit, _)| self.0.is_multiple_of(*unit)).unwrap_or((1, "B"));
        write!(f, "{}{name}", self.0 / unit)
    }
}

written_as_text!(Size, "A size, like 512MiB or 2GiB");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_comes_back_as_it_was_meant() {
        for (typed, shown) in [("2GiB", "2GiB"), ("1.5 gib", "1536MiB"), ("512Mi", "512MiB"), ("2G", "2GB")] {
            let size: Size = typed.parse().unwrap();
            assert_eq!((size.to_string(), shown.parse()), (shown.into(), Ok(size)));
        }
        assert!("512".parse::<Size>().unwrap_err().contains("no unit"));
    }
}
