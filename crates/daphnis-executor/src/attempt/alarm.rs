//! An alarm reports trouble with an attempt that the attempt's outcome will not show.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use daphnis_engine::executor::Launch;
use daphnis_model::{
    alert::AlertEvent,
    explanation::AlertDetail,
    journal::{Event, Subject, What},
    name::Name,
    run::RunId,
};

use crate::{attempt::Services, clock, journal::Journal};

/// Alarms past this number are written only to the attempt's log.
const ALARMS_PER_ATTEMPT: u32 = 100;

pub struct Alarms {
    journal: Journal,
    job: Name,
    run: RunId,
    shard: u32,
    raised: AtomicU32,
}

impl Alarms {
    pub fn new(services: &Services, launch: &Launch) -> Self {
        let (journal, job) = (services.journal.clone(), launch.job.clone());
        Self { journal, job, run: launch.run, shard: launch.shard, raised: AtomicU32::new(0) }
    }

    pub fn raise(&self, event: AlertEvent, detail: AlertDetail) {
        if self.raised.fetch_add(1, Relaxed) < ALARMS_PER_ATTEMPT {
            let what = What::Alarm { event, run: Some(self.run), shard: Some(self.shard), detail };
            self.journal.note(Event {
                subject: Subject::Job(self.job.clone()),
                uid: daphnis_store::new_uid(),
                at: clock::wall(),
                what,
            });
        }
    }
}
