//! The worker's loop.

use std::{
    collections::{BTreeMap, HashMap},
    fs::{File, OpenOptions},
    io::{self, BufRead, BufReader, BufWriter, Write},
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
        mpsc::{Receiver, SyncSender, sync_channel},
    },
};

use tokio::runtime::Handle;

use crate::{
    Context, Handler, Refused,
    context::{Executor, lock},
    handler::Function,
    wire::{Given, Incoming, Outgoing, VERSION, piece},
};

/// When this many messages wait for the executor, a handler that logs waits too.
const UNSENT_MESSAGES: usize = 1024;
/// One read can empty a pipe of the usual size.
const PIPE_BYTES: usize = 64 << 10;
/// Above any executor's slots, so that a blocking handler never waits for a thread.
const THREADS: usize = 100_000;

/// A program's handlers, by name.
#[derive(Default)]
pub struct Worker {
    handlers: BTreeMap<String, Handler>,
}

struct Channel {
    outbox: SyncSender<Outgoing>,
    calls: Mutex<HashMap<u64, Context>>,
    requests: Mutex<HashMap<u64, SyncSender<Option<String>>>>,
    last_request: AtomicU64,
}

impl Worker {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn handler(mut self, name: impl Into<String>, handler: Handler) -> Self {
        self.handlers.insert(name.into(), handler);
        self
    }

    /// Serves the executor that started this program, until that has no more use for it.
    pub fn serve(self) -> io::Result<()> {
        let runtime = tokio::runtime::Builder::new_multi_thread().max_blocking_threads(THREADS).enable_all().build()?;
        let result = self.listen(runtime.handle());
        runtime.shutdown_background();
        result
    }

    /// Like [`Worker::serve`], on the Tokio runtime that the program already has.
    pub async fn serve_async(self) -> io::Result<()> {
        tokio::task::spawn_blocking(move || self.listen(&Handle::current())).await?
    }

    fn listen(&self, runtime: &Handle) -> io::Result<()> {
        let path = |variable| {
            let advice = "this is a Daphnis worker; name it in a job's `handler`, and an executor will start it";
            std::env::var_os(variable).ok_or_else(|| io::Error::other(advice))
        };
        let input = BufReader::with_capacity(PIPE_BYTES, File::open(path("DAPHNIS_WORKER_IN")?)?);
        let output = OpenOptions::new().write(true).open(path("DAPHNIS_WORKER_OUT")?)?;
        let (outbox, unsent) = sync_channel(UNSENT_MESSAGES);
        std::thread::spawn(move || write_all(&unsent, BufWriter::new(output)));
        let channel = Arc::new(Channel {
            outbox,
            calls: Mutex::default(),
            requests: Mutex::default(),
            last_request: AtomicU64::new(0),
        });
        channel.send(Outgoing::Hello { protocol: VERSION });

        for line in input.lines() {
            match serde_json::from_str(&line?)? {
                Incoming::Run { id, handler, context } => {
                    channel.start(runtime, id, context, self.find(&handler).map(|handler| Some(handler.run.clone())));
                }
                Incoming::Hook { id, hook, handler, context } => {
                    let pick = |handler: &Handler| {
                        if hook == "before_force_stop" {
                            handler.before_force_stop.clone()
                        } else {
                            handler.post_force_stop.clone()
                        }
                    };
                    channel.start(runtime, id, context, self.find(&handler).map(pick));
                }
                Incoming::Load { job, handler } => {
                    channel.send(Outgoing::Loaded {
                        error: self.find(&handler).err().map(|text| piece(&text).into()),
                        job,
                        handler,
                    });
                }
                Incoming::Cancel { id } => lock(&channel.calls).get(&id).into_iter().for_each(Context::cancel),
                Incoming::Reply { request, error } => {
                    _ = lock(&channel.requests).remove(&request).map(|asker| asker.send(error))
                }
                Incoming::Shutdown => return Ok(()),
                Incoming::Other => {}
            }
        }
        // The executor is gone, so nothing may run on.
        std::process::exit(1)
    }

    fn find(&self, name: &str) -> Result<&Handler, String> {
        let known = || self.handlers.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
        self.handlers.get(name).ok_or_else(|| format!("the worker has no handler `{name}`; it has {}", known()))
    }
}

fn write_all(unsent: &Receiver<Outgoing>, mut output: impl Write) -> io::Result<()> {
    while let Ok(first) = unsent.recv() {
        for message in [first].into_iter().chain(unsent.try_iter()) {
            serde_json::to_writer(&mut output, &message)?;
            output.write_all(b"\n")?;
        }
        output.flush()?;
    }
    Ok(())
}

impl Channel {
    fn start(self: &Arc<Self>, runtime: &Handle, id: u64, given: Given, function: Result<Option<Function>, String>) {
        let is_run = given.facts.stop_cause.is_none();
        let (channel, context) = (self.clone(), Context::new(id, given, self.clone()));
        lock(&self.calls).insert(id, context.clone());
        runtime.spawn(async move {
            let is_unknown = function.is_err();
            let outcome = match function {
                Ok(Some(function)) => function.call(context.clone()).await,
                other => other.map(|_| None),
            };
            let cancelled = context.cancelled();
            if cancelled {
                context.threads_ended().await;
            }
            lock(&channel.calls).remove(&id);
            let (ok, message) = (outcome.is_ok(), outcome.unwrap_or_else(Some));
            let (message, unavailable) = (message.map(|text| piece(&text).into()), is_unknown && is_run && !cancelled);
            channel.send(Outgoing::Done { id, ok, message, cancelled, unavailable });
        });
    }
}

impl Executor for Channel {
    fn send(&self, message: Outgoing) {
        // If the executor is gone, the end of input ends the program.
        _ = self.outbox.send(message);
    }

    fn set_schedule(&self, job: &str, schedule: &str) -> Result<(), Refused> {
        let (request, (asker, answer)) = (self.last_request.fetch_add(1, Relaxed), sync_channel(1));
        lock(&self.requests).insert(request, asker);
        self.send(Outgoing::SetSchedule { request, job: job.into(), schedule: schedule.into() });
        answer
            .recv()
            .unwrap_or_else(|_| Some("the executor is gone".into()))
            .map_or(Ok(()), |reason| Err(Refused(reason)))
    }
}
