//! Commands about alerts and channels.

use anyhow::Result;
use daphnis_model::{
    alert::{Channel, Closure, Format, Webhook},
    api::{AlertQuery, AlertRow, Change, ChannelRow},
    name::escape,
};

use crate::{cli, output, output::or_dash, remote::Commands};

impl Commands {
    pub async fn alerts(&self, query: &AlertQuery) -> Result<()> {
        let rows: Vec<AlertRow> = self.client.query("/alerts", query).await?;
        let header = ["SUBJECT", "EVENT", "COUNT", "SINCE", "OVER AT", "RUN", "DETAIL"];
        let is_filtered = query.subject.is_some() || query.search.is_some() || query.open;
        let if_empty = if is_filtered { "There are no such alerts." } else { "There are no alerts." };
        self.list(&rows, if_empty, header, |row| {
            let (since, over) =
                (output::time_in(Some(row.first_at), &row.timezone), output::time_in(row.resolved_at, &row.timezone));
            let over = match row.closed_because {
                Some(closure) if closure != Closure::Expired => format!("{over} (closed: {closure})"),
                _ if row.silenced => format!("{over} (silenced)"),
                _ => over,
            };
            [
                row.subject.to_string(),
                format!("{}{}", row.event, if row.drill { " (drill)" } else { "" }),
                row.count.to_string(),
                since,
                over,
                or_dash(row.run),
                row.detail.to_string(),
            ]
        })
    }

    pub async fn channel(&self, action: cli::Channel) -> Result<()> {
        match action {
            cli::Channel::List => {
                let rows: Vec<ChannelRow> = self.client.get("/channels").await?;
                let none = "There are no channels. A job file defines them under `channels`.";
                self.list(&rows, none, ["NAME", "TO", "PENDING", "DROPPED", "LAST SENT", "ERROR"], |row| {
                    let (sent, error) = (output::time(row.last_sent_at), row.error.clone().unwrap_or_default());
                    [
                        row.name.to_string(),
                        destination(&row.channel),
                        row.pending.to_string(),
                        row.dropped.to_string(),
                        sent,
                        error,
                    ]
                })?;
                for (name, dropped) in rows.iter().filter_map(|row| Some((&row.name, row.last_dropped.first()?))) {
                    let at = output::time(Some(dropped.at));
                    output::advise(format!(
                        "note: `{name}` last dropped \"{}\" of {at}: {}",
                        dropped.title, dropped.error
                    ));
                }
                Ok(())
            }
            cli::Channel::Test { name } => {
                self.client.post::<()>(&format!("/channels/{}/test", escape(&name)), &()).await?;
                self.show(&serde_json::json!({"name": name}), |_| output::print(format!("{name} took the message")))
            }
            cli::Channel::Delete { name } => {
                self.show_changes(&[self.client.delete::<Change>(&format!("/channels/{}", escape(&name)), &()).await?])
            }
        }
    }
}

fn destination(channel: &Channel) -> String {
    let format = channel.format.unwrap_or(Format::Json);
    match &channel.webhook {
        Some(Webhook::Secret { secret }) => format!("secret {secret} ({format})"),
        Some(Webhook::Url(host) | Webhook::Hidden { hidden: host }) => format!("{host} ({format})"),
        None if channel.is_pagerduty() => "PagerDuty".into(),
        None => channel.email.as_ref().map(|to| to.0.join(", ")).unwrap_or_default(),
    }
}
