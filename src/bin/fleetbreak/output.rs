//! Everything that is printed goes through here, so that text from the store stays text.

use std::fmt::Display;
use std::io::{self, Write};

use serde::Serialize;

/// Prints `text`, without its colours unless it goes to a terminal.
pub fn print(text: impl Display) -> io::Result<()> {
    let mut stdout = anstream::stdout().lock();
    stdout.write_all(text.to_string().as_bytes())?;
    stdout.flush()
}

/// Prints one line of JSON.
pub fn print_json(value: &impl Serialize) -> io::Result<()> {
    let json = serde_json::to_string(value)?;
    print(escape(&json, |c| format!("\\u{:04x}", u32::from(c))) + "\n")
}

/// Prints one line to standard error.
pub fn complain(message: impl Display) {
    let message = printable(&without_secrets(message.to_string()));
    // With standard error gone too, there is nobody to tell.
    let _ = writeln!(io::stderr(), "fleetbreak: {message}");
}

/// Spells out the characters that would command a terminal or reorder a line.
pub fn printable(text: &str) -> String {
    escape(text, |c| c.escape_default().collect())
}

fn escape(text: &str, spell: impl Fn(char) -> String) -> String {
    let is_unsafe = |c: char| {
        let is_direction =
            matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2066}'..='\u{2069}');
        c.is_control() || is_direction || matches!(c, '\u{2028}'..='\u{202e}')
    };
    text.chars().map(|c| if is_unsafe(c) { spell(c) } else { c.into() }).collect()
}

/// Hides each argument that may be a URL with a secret, since messages quote misplaced ones.
pub fn without_secrets(message: String) -> String {
    let arguments = std::env::args_os().map(|argument| argument.to_string_lossy().into_owned());
    let urls = arguments.filter_map(|argument| Some(argument.split_once("://")?.1.to_owned()));
    // A webhook's secret is its path. To other commands, such a URL may be a breaker's name.
    let takes_webhook = std::env::args_os().any(|argument| argument == "dashboard");
    let secret =
        urls.filter(|url| url.contains(['@', '?']) || (takes_webhook && url.contains('/')));
    secret.fold(message, |message, url| message.replace(&url, "***"))
}
