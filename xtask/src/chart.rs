//! The README's chart, drawn from the first table of `docs/performance.md`.

use std::fmt::Write;

use anyhow::{Result, ensure};
use xshell::Shell;

/// Its rows have a task, a trace, a peer, a rate and a ratio.
pub fn draw(shell: &Shell) -> Result<()> {
    let page = shell.read_file("docs/performance.md")?.replace('`', "");
    let lines = page
        .lines()
        .skip_while(|line| !line.starts_with("|---"))
        .skip(1)
        .take_while(|line| line.starts_with('|'));
    let mut rows: Vec<(String, f64)> = Vec::new();
    for line in lines {
        let cells: Vec<&str> = line.split('|').map(str::trim).collect();
        ensure!(cells.len() == 7, "a row has other than five cells: {line}");
        rows.push((format!("{} {}, against {}", cells[1], cells[2], cells[3]), cells[5].parse()?));
    }
    let (height, scale) = (50 + 26 * rows.len(), 360.0 / rows.iter().map(|row| row.1).fold(1.0, f64::max));
    let mut svg = format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="720" height="{height}" font-family="sans-serif" font-size="14">"#
    );
    svg += "\n<rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n";
    svg += "<text x=\"300\" y=\"22\" font-weight=\"bold\">Times as fast, on one core</text>\n";
    for (top, (label, ratio)) in (38..).step_by(26).zip(rows) {
        let (width, line) = (ratio * scale, top + 14);
        writeln!(svg, r#"<text x="292" y="{line}" text-anchor="end">{label}</text>"#)?;
        writeln!(
            svg,
            r##"<rect x="300" y="{top}" width="{width:.0}" height="18" fill="#2f6fb3"/><text x="{:.0}" y="{line}">{ratio}</text>"##,
            306.0 + width
        )?;
    }
    Ok(shell.write_file("docs/speed.svg", svg + "</svg>\n")?)
}
