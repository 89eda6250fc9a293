//! Columns of text, lined up.

use std::fmt::{self, Display};

use anstyle::Style;
use unicode_width::UnicodeWidthStr;

use crate::output::printable;

/// A wider cell overflows, so that one long name does not push every row off the screen.
const WIDEST_COLUMN: usize = 48;

pub struct Cell {
    text: String,
    style: Style,
    is_number: bool,
}

impl Cell {
    pub fn new(text: impl Display) -> Self {
        Self { text: printable(&text.to_string()), style: Style::new(), is_number: false }
    }

    pub fn number(text: impl Display) -> Self {
        Self { is_number: true, ..Self::new(text) }
    }

    pub fn styled(self, style: Style) -> Self {
        Self { style, ..self }
    }

    pub fn dimmed(self) -> Self {
        self.styled(Style::new().dimmed())
    }
}

impl Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { text, style, .. } = self;
        if text.is_empty() { Ok(()) } else { write!(f, "{style}{text}{style:#}") }
    }
}

pub struct Table<const COLUMNS: usize>(pub Vec<[Cell; COLUMNS]>);

impl<const COLUMNS: usize> Display for Table<COLUMNS> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let widths: [usize; COLUMNS] = std::array::from_fn(|column| {
            let widths = self.0.iter().map(|row| row[column].text.width());
            widths.filter(|width| *width <= WIDEST_COLUMN).max().unwrap_or(0)
        });
        for row in &self.0 {
            let pad = |(cell, width): (&Cell, usize)| {
                let gap = " ".repeat(width.saturating_sub(cell.text.width()));
                if cell.is_number { format!("{gap}{cell}  ") } else { format!("{cell}{gap}  ") }
            };
            writeln!(f, "{}", row.iter().zip(widths).map(pad).collect::<String>().trim_end())?;
        }
        Ok(())
    }
}
