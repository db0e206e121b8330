//! Tables in Markdown, which read well in a terminal and can be pasted elsewhere.

/// The first row is the heading.
pub fn markdown(rows: &[Vec<String>]) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<usize> = (0..rows[0].len()).map(width).collect();
    let line = |row: &Vec<String>| {
        row.iter().zip(&widths).fold("|".to_owned(), |line, (cell, width)| format!("{line} {cell:width$} |"))
    };
    let rule = widths.iter().map(|&width| "-".repeat(width)).collect();
    [&rows[0], &rule].into_iter().chain(&rows[1..]).map(line).collect::<Vec<_>>().join("\n")
}
