//! Puts causes, explanations and the service's messages into the reader's language.

use daphnis_model::{
    chinese::{Chinese, translate},
    english::English,
    sentence::{Piece, Sentence},
};

use crate::translations::preferences::Preferences;

/// The service names the flags of the command line. A dialog has a field for each. A flag that begins with another
/// comes before it.
const FIELDS: [(&str, &str, &str); 10] = [
    ("--also-succeeded", "Also run what has succeeded", "已成功的也重新运行"),
    ("--although-disabled", "Run it although it is disabled", "即使已禁用也运行"),
    ("--force", "Run it although…", "即使……也运行"),
    ("--no-downstream", "Do not start the jobs that come after it", "不启动下游作业"),
    ("--shards-from", "Keys", "键"),
    ("--shard", "Shards", "分片"),
    ("--namespace", "Namespace", "命名空间"),
    ("--from", "From", "开始"),
    ("--to", "To", "结束"),
    ("--at", "As of", "计划时间"),
];

impl Preferences {
    pub fn sentence(&self, value: &(impl English + Chinese)) -> Sentence {
        if self.is_chinese { value.chinese() } else { value.english() }
    }

    pub fn phrase(&self, value: &(impl English + Chinese)) -> String {
        let pieces = self.sentence(value).0.into_iter().map(|piece| match piece {
            Piece::Text(text) => text,
            Piece::Run(run) => run.to_string(),
            Piece::Time(at) => self.full_time(at),
        });
        pieces.collect()
    }

    /// Translates a message that Daphnis has written in English. It is not for a user's own text.
    pub fn message(&self, english: &str) -> String {
        if self.is_chinese { translate(english) } else { english.into() }
    }

    /// Translates a refusal, and names the fields of a form in place of flags. Text in backticks stays as it is.
    pub fn refusal(&self, english: &str) -> String {
        let name_fields = |(index, piece): (usize, &str)| match index % 2 {
            0 => FIELDS.iter().fold(piece.to_owned(), |text, (flag, english, chinese)| {
                text.replace(flag, &format!("“{}”", self.t(english, chinese)))
            }),
            _ => piece.into(),
        };
        self.message(english).split('`').enumerate().map(name_fields).collect::<Vec<String>>().join("`")
    }
}
