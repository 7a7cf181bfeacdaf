use std::time::Duration;

use console::{Alignment, measure_text_width, pad_str, style};

use crate::output::say;

/// Prints rows under a header, in columns as wide as their widest cell.
pub fn show<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
    let header = header.map(|title| style(title).bold().to_string());
    let rows: Vec<_> = [header].into_iter().chain(rows).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| measure_text_width(&row[column])).max().unwrap_or(0)
    });
    for row in &rows {
        let cells: Vec<_> =
            row.iter().zip(widths).map(|(cell, width)| pad_str(cell, width, Alignment::Left, None)).collect();
        say(cells.join("  ").trim_end());
    }
}

pub fn list<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    let list = items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(",");
    if list.is_empty() { "-".into() } else { list }
}

/// Seconds since 1970, in UTC.
pub fn time(seconds: i64) -> String {
    humantime::format_rfc3339_seconds(
        std::time::UNIX_EPOCH + Duration::from_secs(seconds.clamp(0, 253_402_300_799).unsigned_abs()),
    )
    .to_string()
}
