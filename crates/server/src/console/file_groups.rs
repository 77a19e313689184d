//! File groups, each drawn as its base file followed by its logs.

use std::sync::Arc;

use grebe_coordinator::Snapshot;
use grebe_hudi::{DataFile, FileSlice};
use maud::{Markup, html};

use super::words::{clip, counted, number, size};

const MOST_LOGS_DRAWN: usize = 24;
const ID_CHARACTERS: usize = 8;
/// In percent of the drawing. Each file has the least width, and a share of the rest by its size.
const LEAST_WIDTH: f64 = 1.8;
const GAP: f64 = 0.5;

pub fn heading(note: &str) -> Markup {
    html! {
        h3 {
            "File groups"
            span.quiet { (note) }
            span.legend { span { i.base {} "base file" } span { i.log {} "log" } }
        }
    }
}

pub fn draw(snapshot: &Snapshot, slices: &[Arc<FileSlice>]) -> Markup {
    let most_bytes = slices.iter().map(|it| it.bytes()).max().unwrap_or(0).max(1);
    let most_logs = slices.iter().map(|it| it.logs.len()).max().unwrap_or(0);
    let fixed = (most_logs.min(MOST_LOGS_DRAWN) + 1) as f64 * (LEAST_WIDTH + GAP);
    let width_of_a_byte = (100.0 - fixed) / most_bytes as f64;
    html! {
        table.groups {
            @for slice in slices {
                tr.group {
                    td.partition title=(clip(&slice.partition)) {
                        @if slice.partition.is_empty() { "/" } @else { (clip(&slice.partition)) }
                    }
                    td.id title={ (clip(&slice.file_id)) ", owned by " (snapshot.owner(slice)) } {
                        code { (String::from_iter(slice.file_id.chars().take(ID_CHARACTERS))) }
                    }
                    td { (files(slice, width_of_a_byte)) }
                    td.number.logs { (counted(slice.logs.len(), "log")) }
                    td.number.rows { (number(slice.live_rows)) " rows" }
                    td.number.size { (size(slice.bytes())) }
                }
            }
        }
    }
}

fn files(slice: &FileSlice, width_of_a_byte: f64) -> Markup {
    let one = |class, file: &DataFile| (class, clip(&file.name), file.size);
    let mut blocks = Vec::from_iter(slice.base.iter().map(|file| one("base", file)));
    let folded = match slice.logs.len() {
        count if count > MOST_LOGS_DRAWN => count - MOST_LOGS_DRAWN + 1,
        _ => 0,
    };
    let (older, newer) = slice.logs.split_at(folded);
    if !older.is_empty() {
        let bytes = older.iter().map(|log| log.size).sum();
        blocks.push(("log many", counted(folded, "older log"), bytes));
    }
    blocks.extend(newer.iter().map(|log| one("log", log)));

    let mut end = 0.0;
    let placed = blocks.into_iter().map(|(class, name, bytes)| {
        let (start, width) = (end, LEAST_WIDTH + bytes as f64 * width_of_a_byte);
        end += width + GAP;
        html! {
            rect class=(class) x=(format!("{start:.2}%")) width=(format!("{width:.2}%"))
                height="14" rx="2" { title { (name) "\n" (size(bytes)) } }
        }
    });
    html! {
        svg width="100%" height="14" role="img" aria-label="Files" {
            @for block in placed { (block) }
        }
    }
}
