//! Columns of text, lined up.

use std::fmt::{self, Display};

use anstyle::Style;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::output::printable;

/// A wider cell overflows, so that one long name does not push every row off the screen.
const WIDEST_COLUMN: usize = 48;
/// The room that the last column is given before any other is left out.
const ROOM_FOR_WORDS: usize = 20;
const GAP: usize = 2;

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

    /// Ends it with an ellipsis, if it is wider than `width`.
    pub fn cut_to(self, width: usize) -> Self {
        if self.text.width() <= width {
            return self;
        }
        let mut used = 0;
        let fits = |c: &char| {
            used += c.width().unwrap_or(0);
            used < width
        };
        let text = self.text.chars().take_while(fits).chain((width > 0).then_some('…')).collect();
        Self { text, ..self }
    }
}

impl Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { text, style, .. } = self;
        if text.is_empty() { Ok(()) } else { write!(f, "{style}{text}{style:#}") }
    }
}

pub struct Table<const COLUMNS: usize>(pub Vec<[Cell; COLUMNS]>);

impl<const COLUMNS: usize> Table<COLUMNS> {
    pub fn headed(
        heading: [Cell; COLUMNS],
        rows: impl IntoIterator<Item = [Cell; COLUMNS]>,
    ) -> Self {
        Self([heading.map(Cell::dimmed)].into_iter().chain(rows).collect())
    }

    /// Makes it fit in `width`: cuts the first and the last column short, and leaves out those of
    /// the `spare` ones that it must, in their order.
    pub fn within(self, width: usize, spare: &[usize]) -> Self {
        let (mut widths, last) = (self.widths(usize::MAX), COLUMNS - 1);
        widths[0] = widths[0].min(width / 3).min(WIDEST_COLUMN);
        let left = |widths: &[usize]| {
            let shown = widths[..last].iter().filter(|width| **width > 0);
            width.saturating_sub(shown.map(|width| width + GAP).sum())
        };
        for column in spare {
            if left(&widths) < widths[last].min(ROOM_FOR_WORDS) {
                widths[*column] = 0;
            }
        }
        widths[last] = left(&widths);
        let cut = |row: [Cell; COLUMNS]| {
            let mut widths = widths.into_iter();
            row.map(|cell| cell.cut_to(widths.next().unwrap_or(0)))
        };
        Self(self.0.into_iter().map(cut).collect())
    }

    /// The width of each column's widest cell, among those no wider than `limit`.
    fn widths(&self, limit: usize) -> [usize; COLUMNS] {
        std::array::from_fn(|column| {
            let widths = self.0.iter().map(|row| row[column].text.width());
            widths.filter(|width| *width <= limit).max().unwrap_or(0)
        })
    }
}

impl<const COLUMNS: usize> Display for Table<COLUMNS> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let widths = self.widths(WIDEST_COLUMN);
        for row in &self.0 {
            let pad = |(cell, width): (&Cell, usize)| {
                let fill = " ".repeat(width.saturating_sub(cell.text.width()));
                match cell {
                    _ if width == 0 && cell.text.is_empty() => String::new(),
                    Cell { is_number: true, .. } => format!("{fill}{cell}{:GAP$}", ""),
                    _ => format!("{cell}{fill}{:GAP$}", ""),
                }
            };
            writeln!(f, "{}", row.iter().zip(widths).map(pad).collect::<String>().trim_end())?;
        }
        Ok(())
    }
}
