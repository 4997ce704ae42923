//! The rules of a job that span more than one value.

use std::collections::{BTreeMap, BTreeSet};

use super::{Command, EnvValue, Handler, Http, Isolation, JobSpec, Retry, Shards, UpstreamIn};
use crate::{
    encode,
    limits::{JOB_BYTES, PARAM_BYTES, STAGES_PER_JOB},
    name::Name,
    size::Size,
    time::Span,
};

/// What is wrong, and under which key of the job.
#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    pub field: &'static str,
    pub message: String,
}

#[derive(Default)]
struct Faults(Vec<Fault>);

impl JobSpec {
    pub fn faults(&self, name: &Name) -> Vec<Fault> {
        let mut faults = Faults::default();
        faults.actions(self);
        faults.settings(self, name);
        faults.listing(self);
        faults.limits(self);
        faults.service(self);
        let size = encode(self).len();
        if size > JOB_BYTES {
            faults.add("", format!("the job takes {} KiB, over the limit of 256 KiB", size.div_ceil(1024)));
        }
        faults.0
    }

    /// Why `param` cannot be given to an attempt, if it cannot.
    pub fn param_fault(param: &str) -> Option<String> {
        if param.len() > PARAM_BYTES {
            Some(format!("a parameter of {} bytes is over the limit of 4 KiB", param.len()))
        } else {
            param.contains('\0').then(|| "a parameter cannot hold a NUL character".into())
        }
    }
}

impl Faults {
    fn add(&mut self, field: &'static str, message: impl Into<String>) {
        self.0.push(Fault { field, message: message.into() });
    }

    fn when(&mut self, wrong: bool, field: &'static str, message: &str) {
        if wrong {
            self.add(field, message);
        }
    }

    fn actions(&mut self, job: &JobSpec) {
        let given = [job.command.is_some(), job.handler.is_some(), job.http.is_some(), !job.stages.is_empty()];
        match given.into_iter().filter(|is_given| *is_given).count() {
            0 => self.add("", "there is nothing to run; add `command`, `handler`, `http` or `stages`"),
            1 => {}
            _ => self.add("", "keep only one of `command`, `handler`, `http` and `stages`"),
        }
        self.command("command", job.command.as_ref());
        self.command("hooks", job.hooks.before_force_stop.as_ref());
        self.command("hooks", job.hooks.post_force_stop.as_ref());
        self.handler("handler", job.handler.as_ref(), job);
        self.when(job.handler.is_some() && job.stdin.is_some(), "stdin", "a handler has no input; use `param`");
        self.http("http", job.http.as_ref());
        self.env("env", &job.env);
        self.when(job.http.is_some() && job.stdin.is_some(), "stdin", "an `http` job has no input; use `body`");
        if job.stages.len() > STAGES_PER_JOB {
            self.add("stages", format!("{} stages are over the limit of {STAGES_PER_JOB}", job.stages.len()));
        }
        let mut names = BTreeSet::new();
        for (index, stage) in (0..).zip(&job.stages) {
            if !names.insert(&stage.name) {
                self.add("stages", format!("two stages are named `{}`; rename one", stage.name));
            }
            if job.task(index).actions().count() != 1 {
                self.add(
                    "stages",
                    format!("stage `{}` needs exactly one of `command`, `handler` and `http`", stage.name),
                );
            }
            let earlier = self.0.len();
            self.when(stage.http.is_some() && stage.stdin.is_some(), "stages", "`http` has no input; use `body`");
            self.handler("stages", stage.handler.as_ref(), job);
            self.command("stages", stage.command.as_ref());
            self.http("stages", stage.http.as_ref());
            self.env("stages", &stage.env);
            self.retry("stages", stage.retry, job);
            self.memory("stages", stage.memory);
            let has_two_pools = stage.pool.is_some() && job.pool.is_some();
            self.when(has_two_pools, "stages", "a shard takes one pool at a time; remove this `pool`, or the job's");
            self.limit("stages", stage.timeout);
            self.limit("stages", stage.stall_timeout);
            for fault in &mut self.0[earlier..] {
                fault.message = format!("stage `{}`: {}", stage.name, fault.message);
            }
        }
    }

    fn settings(&mut self, job: &JobSpec, name: &Name) {
        self.retry("retry", job.retry, job);
        self.limit("timeout", job.timeout);
        self.limit("stall_timeout", job.stall_timeout);
        self.limit("grace", job.grace);
        self.limit("alerts", job.alerts.slower_than);
        self.limit("max_lateness", job.max_lateness);
        if let Some(fault) = job.param.as_deref().and_then(JobSpec::param_fault) {
            self.add("param", fault);
        }
        if let Some(Shards::Params(params)) = &job.shards
            && let Some(fault) = params.iter().find_map(|param| JobSpec::param_fault(param))
        {
            self.add("shards", fault);
        }
        let pinned = job.shard_count().is_none();
        self.when(pinned && job.failover == Some(true), "failover", "`each_executor` never fails over; remove this");
        self.when(job.user.as_deref() == Some(""), "user", "the user is empty; name one, or remove this");
        self.when(job.workdir.as_deref() == Some(""), "workdir", "the folder is empty; name one, or remove this");
        self.when(
            pinned && !job.placement.prefer.is_empty(),
            "placement",
            "`each_executor` runs on all; use `require`, not `prefer`",
        );
        let empty_blackout = job.blackout.iter().any(|range| range.times.is_none() && range.dates.is_none());
        self.when(empty_blackout, "blackout", "each blackout needs `times`, `dates` or both");
        let mut wanted = job.placement.require.values().chain(job.placement.prefer.values());
        self.when(wanted.any(|values| values.0.is_empty()), "placement", "a label's list of values is empty");
        let odd_load = job.placement.load.is_some_and(|load| !(1..=1_000_000).contains(&load));
        self.when(odd_load, "placement", "`load` runs from 1 to 1000000");
        if let Some(after) = &job.after {
            self.when(after.jobs.is_empty(), "after", "name at least one job, or remove this");
            self.when(after.jobs.contains(name), "after", "a job cannot come after itself");
            self.limit("after", after.within);
        }
    }

    fn listing(&mut self, job: &JobSpec) {
        let Some(listing) = job.listing() else { return };
        self.command("shards", listing.command.as_ref());
        self.handler("shards", listing.handler.as_ref(), job);
        self.retry("shards", listing.retry, job);
        self.limit("shards", listing.timeout);
    }

    fn limits(&mut self, job: &JobSpec) {
        self.memory("memory", job.memory);
        self.when(job.max_parallel == Some(0), "max_parallel", "it must be 1 or more; for no limit, leave it out");
        let has_no_times = job.delay().is_some() && job.alerts.done_by.is_some();
        self.when(has_no_times, "alerts", "`@delay` has no times of day, so no run is due by `done_by`; remove it");
    }

    fn service(&mut self, job: &JobSpec) {
        if !job.service {
            return;
        }
        for (field, is_set) in [
            ("schedule", job.schedule.is_some()),
            ("after", job.after.is_some()),
            ("calendar", job.calendar.is_some()),
            ("blackout", !job.blackout.is_empty()),
            ("stages", !job.stages.is_empty()),
            ("max_parallel", job.max_parallel.is_some()),
            ("failover", job.failover == Some(false)),
        ] {
            self.when(is_set, field, "a service runs every shard all the time; remove this, or `service`");
        }
        let has_fixed_shards = job.shard_count().is_some() && job.listing().is_none();
        self.when(!has_fixed_shards, "shards", "a service needs a count or a list of parameters");
        self.when(job.alerts.done_by.is_some(), "alerts", "a service is never done; remove `done_by`");
    }

    fn memory(&mut self, field: &'static str, memory: Option<Size>) {
        self.when(memory.is_some_and(|size| size.0 < 1 << 20), field, "`memory` must be 1MiB or more");
    }

    fn limit(&mut self, field: &'static str, limit: Option<Span>) {
        self.when(limit == Some(Span(0)), field, "a time limit of 0 can never be met; leave it out, or raise it");
    }

    fn retry(&mut self, field: &'static str, retry: Option<Retry>, job: &JobSpec) {
        let has_no_count = !job.service && retry.is_some_and(|retry| retry.times.is_none());
        self.when(has_no_count, field, "`times` is missing; add it");
        let waits = retry.and_then(|retry| retry.backoff.zip(retry.max_backoff));
        let is_reversed = waits.is_some_and(|(first, longest)| longest.0 < first.0);
        self.when(is_reversed, field, "`max_backoff` is less than `backoff`; raise it, or lower `backoff`");
    }

    fn command(&mut self, field: &'static str, command: Option<&Command>) {
        // The kernel's bound on one argument.
        const ARGUMENT_BYTES: usize = 128 << 10;
        let words = match command {
            None => return,
            Some(Command::Shell(script)) => std::slice::from_ref(script),
            Some(Command::Direct(argv)) => argv,
        };
        self.when(words.first().is_none_or(|first| first.trim().is_empty()), field, "the command is empty");
        self.when(words.iter().any(|word| word.contains('\0')), field, "a command cannot hold a NUL character");
        let too_long = words.iter().any(|word| word.len() >= ARGUMENT_BYTES);
        self.when(too_long, field, "the command is over the system's limit of 128 KiB; move it to a script");
    }

    fn handler(&mut self, field: &'static str, handler: Option<&Handler>, job: &JobSpec) {
        let Some(handler) = handler else { return };
        self.command(field, Some(&handler.worker));
        self.limit(field, handler.start_timeout);
        self.when(handler.name.trim().is_empty(), field, "the handler's name is empty");
        self.when(handler.max_calls == Some(0), field, "`max_calls` must be 1 or more; for no limit, leave it out");
        for (key, is_set) in
            [("idle_timeout", handler.idle_timeout.is_some()), ("max_calls", handler.max_calls.is_some())]
        {
            if is_set && handler.isolation(job) == Isolation::Attempt {
                self.add(field, format!("each attempt has a worker of its own, so `{key}` does nothing; remove it"));
            }
        }
    }

    fn env(&mut self, field: &'static str, env: &BTreeMap<String, EnvValue>) {
        for (name, value) in env {
            let (EnvValue::Text(text) | EnvValue::File { file: text }) = value;
            if name.is_empty() || name.contains(['=', '\0']) || text.contains('\0') {
                self.add(field, format!("{name:?} cannot be a variable: no = in the name, and no NUL anywhere"));
            } else if name.starts_with("DAPHNIS_") && !["DAPHNIS_SERVER", "DAPHNIS_TOKEN"].contains(&name.as_str()) {
                self.add(field, format!("`{name}`: names that start with DAPHNIS_ are set by Daphnis; choose another"));
            }
        }
    }

    fn http(&mut self, field: &'static str, http: Option<&Http>) {
        let Some(http) = http else { return };
        if !url::Url::parse(&http.url).is_ok_and(|url| ["http", "https"].contains(&url.scheme())) {
            self.add(field, format!("`{}` is not a URL; start it with http:// or https://", http.url));
        }
        if http::Method::from_bytes(http.method().as_bytes()).is_err() {
            self.add(field, format!("`{}` is not a method; use one such as GET or POST", http.method()));
        }
        if let Some(status) = http.expect.iter().find(|status| !(200..600).contains(*status)) {
            self.add(field, format!("{status} is not a status; use one from 200 to 599"));
        }
        let has_two_bodies = http.body.is_some() && http.upstream == Some(UpstreamIn::Body);
        self.when(has_two_bodies, field, "`upstream: body` fills the body; remove `body`, or `upstream`");
        for (name, value) in &http.headers {
            let bad_value = matches!(value, EnvValue::Text(text) if http::HeaderValue::try_from(text).is_err());
            if http::HeaderName::try_from(name).is_err() || bad_value {
                self.add(field, format!("the header {name:?} has a character that HTTP does not allow"));
            } else if name.to_lowercase().starts_with("daphnis-") {
                self.add(
                    field,
                    format!("`{name}`: headers that start with Daphnis- are set by Daphnis; choose another"),
                );
            }
        }
    }
}
