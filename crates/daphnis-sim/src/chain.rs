//! The jobs of [`Mix::Chain`](crate::world::Mix::Chain).

use daphnis_engine::plan::apply::Deletion;
use daphnis_model::api::Apply;
use serde_json::json;

use crate::{
    checker::chain::{Chain, Root},
    world::World,
};

impl World {
    /// Applies the chain. It is the same each time, so a later call only finishes what a dead server has left.
    pub fn define_chain(&mut self) {
        let request = match self.chain.clone() {
            Some(request) => request,
            None => self.random_chain(),
        };
        self.apply(request, &Deletion::Pruned);
    }

    fn random_chain(&mut self) -> Apply {
        let roots = [(); 2].map(|()| {
            let period = self.pick(&[2, 3, 4, 5, 6]);
            Root { period, offset: self.rng.i64(0..period) }
        });
        let [a, b] = roots.map(|Root { period, offset }| {
            json!({
                "schedule": format!("{offset}/{period} * * * * ?"),
                "overlap": self.pick(&["skip", "queue"]),
                "catch_up": self.pick(&["latest", "all"]),
            })
        });
        let within = self.pick(&[None, None, Some("4s")]);
        let mut jobs = json!({
            "a": a,
            "b": b,
            "c": {"after": {"all": ["a", "b"], "within": within}},
            "d": {"after": ["c"]},
            "e": {"after": ["c", "d"]},
        });
        for job in jobs.as_object_mut().into_iter().flat_map(|jobs| jobs.values_mut()) {
            (job["command"], job["shards"]) = (json!("x"), json!(self.rng.u8(1..=3)));
        }
        self.checker.chain = Some(Chain::new(roots));
        self.chain.insert(Apply { jobs: serde_json::from_value(jobs).unwrap_or_default(), ..Apply::default() }).clone()
    }
}
