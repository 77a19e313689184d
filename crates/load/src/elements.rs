//! JSON that is not one object to a line: an array of objects, or objects that span lines.

use grebe_base::Result;

use crate::lines::{Lines, MAX_RECORD_BYTES};

/// Cuts the text into its objects, without parsing them.
#[derive(Default)]
pub(crate) struct Elements {
    /// What has been read of the next object.
    partial: String,
    /// The line on which that starts, and the line breaks so far.
    first_line: u64,
    line_breaks: u64,
    depth: usize,
    is_in_array: bool,
    is_in_string: bool,
    is_escaped: bool,
}

impl Elements {
    pub fn after(lines: &Lines) -> Self {
        Self {
            line_breaks: lines.number,
            ..Self::default()
        }
    }

    /// Gives `take` the objects of the file's next piece, each with its first line. False at the end.
    pub fn read(&mut self, lines: &mut Lines, mut take: impl FnMut(u64, &str)) -> Result<bool> {
        let input = lines.input;
        let Some(piece) = lines.next_piece(self.line_breaks + 1)? else {
            return match self.depth > 0 || self.is_in_array {
                true => Err(input.at_line(
                    self.line_breaks + 1,
                    "the file ends in the middle of its JSON",
                )),
                false => Ok(false),
            };
        };
        let mut start = 0;
        for (at, byte) in piece.bytes().enumerate() {
            self.line_breaks += u64::from(byte == b'\n');
            match byte {
                _ if self.is_in_string => {
                    self.is_in_string = self.is_escaped || byte != b'"';
                    self.is_escaped = byte == b'\\' && !self.is_escaped;
                }
                b'{' if self.depth == 0 => {
                    (start, self.depth, self.first_line) = (at, 1, self.line_breaks + 1)
                }
                _ if self.depth == 0 => match (byte, self.is_in_array) {
                    (b'[', false) | (b']', true) => self.is_in_array = !self.is_in_array,
                    (b',', true) | (b' ' | b'\t' | b'\r' | b'\n', _) => {}
                    // Files that were joined keep their byte-order marks.
                    (0xef | 0xbb | 0xbf, false) => {}
                    _ => {
                        return Err(input.at_line(
                            self.line_breaks + 1,
                            "it is not a JSON object, as each row must be",
                        ));
                    }
                },
                b'"' => self.is_in_string = true,
                b'{' | b'[' => self.depth += 1,
                b'}' | b']' => {
                    self.depth -= 1;
                    if self.depth == 0 {
                        self.partial.push_str(&piece[start..=at]);
                        take(self.first_line, &self.partial);
                        self.partial.clear();
                    }
                }
                _ => {}
            }
        }
        if self.depth > 0 {
            self.partial.push_str(&piece[start..]);
        }
        match self.partial.len() > MAX_RECORD_BYTES {
            true => Err(input.at_line(
                self.first_line,
                format!("its object is longer than {MAX_RECORD_BYTES} bytes"),
            )),
            false => Ok(true),
        }
    }
}
