//! The admin token, which the first start writes to the data folder.

use std::{io::Write, path::Path};

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

pub const ADMIN_TOKEN_FILE: &str = "admin.token";
const SHORTEST: usize = 16;

#[derive(Clone)]
pub struct Token([u8; 32]);

impl Token {
    pub fn new(text: &str) -> Self {
        Self(Sha256::digest(text).into())
    }

    pub fn matches(&self, offered: &str) -> bool {
        self.0.ct_eq(&Self::new(offered).0).into()
    }
}

pub fn admin(data_dir: &Path) -> Result<Token> {
    let path = data_dir.join(ADMIN_TOKEN_FILE);
    let load = || {
        if !path.try_exists()? {
            // A temporary file has mode 0600, and no reader sees half a token.
            let mut file = tempfile::NamedTempFile::new_in(data_dir)?;
            writeln!(file, "{}", daphnis_store::random_token()?)?;
            file.as_file().sync_all()?;
            file.persist(&path)?;
            tracing::info!("wrote the admin token to {}", path.display());
        }
        let text = std::fs::read_to_string(&path)?;
        let text = text.trim_start_matches('\u{feff}').trim();
        ensure!(text.len() >= SHORTEST, "it is shorter than {SHORTEST} characters; delete it to get a new one");
        Ok(Token::new(text))
    };
    load().with_context(|| format!("cannot use {}", path.display()))
}
