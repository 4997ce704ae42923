//! What a command is about, to name its job by.

const LONGEST_NAME: usize = 40;
/// Commands that only prepare for the next.
const PRELUDES: &str = "cd command done elif export false fi for if mkdir pgrep pidof set sleep source test true \
                        umask until which while";
/// Words of the shell that stand before a command.
const KEYWORDS: [&str; 5] = ["then", "else", "do", "!", "{"];
/// Commands that run what their arguments name.
const LAUNCHERS: &str =
    "bash bundle chronic env exec flock ionice java nice node nohup perl php python ruby setsid sh sudo timeout";
const TOOLS: &str = "cat cp curl date docker echo find gzip logrotate mail make mv mysqldump npm pg_dump psql rm rsync run-parts systemctl tar touch wget";

/// Whether the word is a command that every host has, rather than a user.
pub fn is_program(word: &str) -> bool {
    [PRELUDES, LAUNCHERS, TOOLS].into_iter().any(|list| is_in(list, word))
}

/// The first program or file that the script runs for its own sake.
pub fn of(script: &str) -> String {
    let names = script.split([';', '&', '|', '(']).flat_map(|command| {
        let words = command.split(['>', '<', '#']).next().unwrap_or_default().split_whitespace();
        let words = words.skip_while(|word| KEYWORDS.contains(word));
        let words = without_operands(words);
        let words = words.filter(|word| !word.starts_with('-') && !word.contains('=') && !word.ends_with(".lock"));
        let names: Vec<_> = words.map(stem).collect();
        let is_prelude = names.first().is_some_and(|first| first.is_empty() || is_in(PRELUDES, first));
        names.into_iter().filter(move |_| !is_prelude)
    });
    let names: Vec<_> = names.filter(|name| name.starts_with(char::is_alphabetic)).collect();
    names.iter().find(|name| !is_in(LAUNCHERS, name)).or(names.first()).map_or("job".into(), Clone::clone)
}

/// Leaves out the user of `sudo -u`, and the lock file of `flock`.
fn without_operands<'a>(words: impl Iterator<Item = &'a str>) -> impl Iterator<Item = &'a str> {
    let (mut previous, mut launcher) = ("", String::new());
    words.filter(move |word| {
        let is_user = launcher == "sudo" && ["-u", "-g"].contains(&std::mem::replace(&mut previous, word));
        let is_lock = launcher == "flock" && !word.starts_with(|c: char| c == '-' || c.is_ascii_digit());
        if is_lock || is_in("flock sudo", &stem(word)) {
            launcher = if is_lock { String::new() } else { stem(word) };
        }
        !is_user && !is_lock
    })
}

/// Recognises the usual ways in which a crontab keeps a program alive.
pub fn may_start_daemon(script: &str) -> bool {
    let signs = "daemon daemonize pgrep pidof screen start-stop-daemon tmux";
    script.split([' ', '\t', ';', '&', '|', '(']).any(|word| is_in(signs, &stem(word)))
}

/// `python3.12` counts as `python`.
fn is_in(list: &str, word: &str) -> bool {
    let word = word.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    list.split(' ').any(|known| known == word)
}

fn stem(path: &str) -> String {
    let file = path.trim_end_matches(['/', '"', '\'']).rsplit('/').next().unwrap_or_default();
    let stem = file.split('.').next().unwrap_or_default();
    stem.chars().filter(|c| c.is_alphanumeric() || "-_".contains(*c)).take(LONGEST_NAME).collect()
}
