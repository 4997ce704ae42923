//! The one binary: the command line, and the wiring of each kind of process.

mod certificates;
mod cli;
mod client;
mod drill;
mod files;
mod import;
mod local;
mod logging;
mod login;
mod offline;
mod output;
mod remote;
mod report;
mod serve;

use std::process::ExitCode;

use anyhow::Result;
use cli::{Cli, Command, LogFormat};
use daphnis_sandbox::witness;

// A busy executor spends a quarter of its time in the C library's allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let (mut log_format, mut log) = (LogFormat::Text, None);
    // These two are started by Daphnis itself, and must stay free of threads and quick to start.
    let result = match std::env::args_os().nth(1).as_ref().and_then(|command| command.to_str()) {
        Some(daphnis_executor::FORK_SERVER_COMMAND) => daphnis_executor::run_fork_server().map(|()| ExitCode::SUCCESS),
        Some(witness::COMMAND) => {
            let arguments = std::env::args_os().skip(2).map(|argument| argument.to_string_lossy().into());
            witness::run(&arguments.collect::<Vec<_>>()).map(|()| ExitCode::SUCCESS)
        }
        _ => {
            let cli = cli::parse();
            log_format = cli.global.log_format;
            log = Some(logging::start(log_format));
            run(cli)
        }
    };
    result.unwrap_or_else(|error| {
        // Whoever read the output has seen enough, as `head` does.
        if error.downcast_ref::<output::Closed>().is_some() {
            return ExitCode::SUCCESS;
        }
        // Plain text does not go through the log's queue, and must come after all that did.
        log.take_if(|_| matches!(log_format, LogFormat::Text));
        for line in format!("{error:#}").lines() {
            match log_format {
                LogFormat::Text => output::advise(format!("error: {line}")),
                LogFormat::Json => tracing::error!("{line}"),
            }
        }
        ExitCode::from(if error.downcast_ref::<cli::Usage>().is_some() { 2 } else { 1 })
    })
}

fn run(Cli { global, command }: Cli) -> Result<ExitCode> {
    let is_server = matches!(command, Command::Server(_))
        || (matches!(command, Command::Up(_)) && daphnis_executor::supervisor::is_supervised());
    let mut builder = if is_server {
        tokio::runtime::Builder::new_multi_thread()
    } else {
        tokio::runtime::Builder::new_current_thread()
    };
    if !is_server {
        // An executor's loop runs again after this many tasks. The attempts of its last turn should have begun by then.
        builder.event_interval(512);
    }
    let runtime = builder.enable_all().build()?;
    let result = runtime.block_on(async {
        match command {
            Command::Up(arguments) => serve::up(&global, *arguments).await,
            Command::Run(arguments) => remote::run_locally(&global, arguments).await,
            Command::Server(arguments) => serve::server(&global, *arguments).await,
            Command::Executor(arguments) => serve::executor(&global, arguments).await,
            Command::Relock(arguments) => serve::relock(&arguments).await,
            Command::Offline(command) => offline::run(&global, command).await.map(|()| ExitCode::SUCCESS),
            Command::Drill(arguments) => drill::run(&global, arguments).await,
            Command::Report(arguments) => report::run(&global, arguments).await,
            Command::Login => login::login(&global).await.map(|()| ExitCode::SUCCESS),
            Command::Logout { person } => login::logout(&global, person).await.map(|()| ExitCode::SUCCESS),
            Command::Import(arguments) => import::run(&global, arguments).await.map(|()| ExitCode::SUCCESS),
            Command::Remote(command) => remote::run(&global, command).await,
        }
    });
    // A thread stuck on a dead disk or name server must not keep the process alive.
    runtime.shutdown_background();
    result
}
