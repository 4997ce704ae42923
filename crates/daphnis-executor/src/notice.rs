//! Puts the engine's notices into words for the executor's log.

use daphnis_engine::executor::Notice;

pub fn describe(notice: &Notice) -> String {
    match notice {
        Notice::LeaseLapsed => {
            "the lease has lapsed, as the store does not answer; ending the attempts that have no outage_tolerance"
                .into()
        }
        Notice::LeaseRenewed => "the lease is renewed; work goes on".into(),
        Notice::ClockAgrees => "this host's clock agrees with ZooKeeper's again".into(),
        Notice::ClockBehind(skew) => {
            format!("clock skew: this host is {skew} behind ZooKeeper, so its shards start that late")
        }
        Notice::ClockAhead(skew) => {
            format!("clock skew: this host is {skew} ahead of ZooKeeper, so its shards start early")
        }
        Notice::ClockIgnored(skew) => {
            format!("clock skew: this host is {skew} ahead of ZooKeeper; scheduling by ZooKeeper's clock instead")
        }
        Notice::WritesRefused { reason } => format!("the store refuses writes, which are tried again: {reason}"),
        Notice::Unreadable { key, error } => format!("cannot read {}: {error}", key.path()),
    }
}
