//! Reports as single HTML pages that need nothing else, so that they can be mailed, printed and kept.

mod history;
mod timeline;

use daphnis_model::time::Millis;
pub use history::{to_html, verdict};
use maud::{DOCTYPE, Markup, PreEscaped, html};

pub fn page(title: &str, when: &str, body: Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) ", " (when) }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body { h1 { (title) } (body) }
        }
    };
    page.into_string()
}

pub fn duration(length: Millis) -> String {
    if length < 1000 { format!("{length} ms") } else { format!("{:.1} s", length as f64 / 1000.0) }
}
