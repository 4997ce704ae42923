//! `daphnis calendar`.

use anyhow::Result;
use daphnis_model::{
    api::{CalendarRow, Change},
    calendar::Dates,
    name::escape,
};

use super::Commands;
use crate::{cli, output::some_of};

impl Commands {
    pub async fn calendar(&self, action: cli::Calendar) -> Result<()> {
        if let cli::Calendar::Delete { name } = action {
            return self
                .show_changes(&[self.client.delete::<Change>(&format!("/calendars/{}", escape(&name)), &()).await?]);
        }
        let rows: Vec<CalendarRow> = self.client.get("/calendars").await?;
        let none = "There are no calendars. A job file defines them under `calendars`.";
        let dates = |list: &[Dates]| some_of(list.iter().map(Dates::to_string).collect());
        self.list(
            &rows,
            none,
            ["NAME", "WEEKDAYS", "EXCEPT", "ALSO", "JOBS"],
            |CalendarRow { name, calendar, jobs }| {
                let weekdays = calendar.weekdays.map_or("all".into(), |weekdays| weekdays.to_string());
                let jobs = some_of(jobs.iter().map(ToString::to_string).collect());
                [name.to_string(), weekdays, dates(&calendar.except), dates(&calendar.also), jobs]
            },
        )
    }
}
