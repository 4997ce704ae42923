//! `daphnis report`, and the file that any report is written to.

use std::{
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result, ensure};
use daphnis_model::api::{Report, ReportQuery};
use tempfile::NamedTempFile;

use crate::{
    cli::{self, Global},
    client::Client,
    output,
};

/// This is created first, because minutes of drilling should not end in finding that the report has nowhere to go.
pub struct ReportFile {
    path: PathBuf,
    draft: NamedTempFile,
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}; choose another file with --report", path.display())
}

impl ReportFile {
    pub fn create(path: &Path) -> Result<Self> {
        ensure!(!path.is_dir(), cannot_write(path));
        let folder = std::path::absolute(path)?.with_file_name("");
        let draft = tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o666)).tempfile_in(folder);
        Ok(Self { path: path.into(), draft: draft.with_context(|| cannot_write(path))? })
    }

    /// Returns the file's name.
    pub fn write(self, html: &str) -> Result<String> {
        std::fs::write(&self.draft, html).with_context(|| cannot_write(&self.path))?;
        self.draft.persist(&self.path).with_context(|| cannot_write(&self.path))?;
        Ok(self.path.display().to_string())
    }
}

pub async fn run(global: &Global, cli::Report { from, to, drill, report: path }: cli::Report) -> Result<ExitCode> {
    let (file, client) = (ReportFile::create(&path)?, Client::find(global, global.namespace())?);
    let report: Report = match drill {
        Some(id) => client.query_bulk(&format!("/drills/{id}/report"), &()).await?,
        None => client.query_bulk("/report", &ReportQuery { from: from.unwrap_or_default(), to }).await?,
    };
    finish(global, &report, file)
}

pub fn finish(global: &Global, report: &Report, file: ReportFile) -> Result<ExitCode> {
    let place = file.write(&daphnis_report::to_html(report))?;
    report.breaches().take(20).for_each(|breach| output::advise(format!("broken: {breach}")));
    output::advise(format!("{} The report is in {place}.", daphnis_report::verdict(report)));
    let shown = if global.json { output::json(report) } else { Ok(()) };
    if report.has_passed() { shown.map(|()| ExitCode::SUCCESS) } else { Ok(ExitCode::FAILURE) }
}
