//! Groups the commands in `--help` by task, which `clap` cannot do by itself.

use clap::{
    CommandFactory, FromArgMatches,
    error::{ContextKind, ContextValue},
};

use super::Cli;

const GROUPS: [(&str, &str); 8] = [
    ("Try and develop jobs", "up run validate next import schema"),
    ("Define jobs", "apply export delete enable disable revisions rollback reload calendar pool channel"),
    ("Start and stop runs", "trigger rerun backfill force-stop"),
    ("Inspect jobs and runs", "jobs runs status attempts logs why"),
    ("Handle an incident", "alerts pause resume silence acknowledge declare-dead restore"),
    ("Run a fleet", "server executor executors drain undrain restart rebalance move-history drill report"),
    ("Manage access", "login logout token namespace audit secret relock certificates"),
    ("Set up a shell", "completions"),
];
/// Other tools use these words, and none of them is spelled like the command that does the same here.
const SYNONYMS: [(&str, &str); 6] = [
    ("stop", "force-stop"),
    ("kill", "force-stop"),
    ("cancel", "force-stop"),
    ("list", "jobs"),
    ("start", "trigger"),
    ("history", "runs"),
];

fn with_groups(command: clap::Command) -> clap::Command {
    let mut text = String::new();
    for (title, names) in GROUPS {
        text += &format!("{title}:\n");
        for found in names.split(' ').filter_map(|name| command.find_subcommand(name)) {
            let about = found.get_about().map(ToString::to_string).unwrap_or_default();
            text += &format!("  {:14}{}\n", found.get_name(), about.split(". ").next().unwrap_or_default());
        }
        text += "\n";
    }
    command.help_template(format!("{{about}}\n\n{{usage-heading}} {{usage}}\n\n{text}Options:\n{{options}}"))
}

/// Reads the command line. For a mistake or for `--help`, it prints and exits.
pub fn parse() -> Cli {
    let parsed =
        with_groups(Cli::command()).try_get_matches().and_then(|mut matches| Cli::from_arg_matches_mut(&mut matches));
    parsed.unwrap_or_else(|mut error| {
        let typed = error.get(ContextKind::InvalidSubcommand).map(ToString::to_string);
        if let Some((_, meant)) = SYNONYMS.into_iter().find(|(word, _)| Some(*word) == typed.as_deref()) {
            error.insert(ContextKind::SuggestedSubcommand, ContextValue::Strings(vec![meant.into()]));
        }
        error.exit()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_is_in_one_group() {
        let command = Cli::command();
        let mut grouped = Vec::from_iter(GROUPS.iter().flat_map(|(_, names)| names.split(' ')));
        let mut all = Vec::from_iter(command.get_subcommands().map(clap::Command::get_name));
        grouped.sort_unstable();
        all.sort_unstable();
        assert_eq!(grouped, all);
    }
}
