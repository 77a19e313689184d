//! A file that can be read more than once, whatever it is compressed with.

use std::fmt::{self, Display};
use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use grebe_base::{Error, Result};
use grebe_guard::memory;
use liblzma::bufread::XzDecoder;
use liblzma::stream::{self as xz, CONCATENATED};
use tempfile::TempPath;

use crate::Message;
use crate::options::Format;

const MAX_ZSTD_WINDOW_LOG: u32 = 31;
/// zstd's errors have no kinds.
const ZSTD_WINDOW_ERROR: &str = "Frame requires too much memory";

#[derive(Clone)]
pub struct Input {
    path: PathBuf,
    name: String,
    content: Content,
    codec: Option<Codec>,
}

#[derive(Clone)]
enum Content {
    Named,
    /// A copy of what can be read only once.
    Spooled(Arc<File>),
    /// A copy of an object. Being closed, it leaves room for any number of others.
    Fetched(Arc<TempPath>),
    Messages(Arc<[Message]>),
}

#[derive(Clone, Copy)]
enum Codec {
    Gzip,
    Zstd,
    Bzip2,
    Xz,
}

impl Input {
    /// `-` is standard input. That, and any other pipe, is read to its end into a temporary file.
    pub fn open(path: &Path) -> Result<Self> {
        let is_stdin = path == Path::new("-");
        let name = match is_stdin {
            true => "standard input".to_owned(),
            false => path.display().to_string(),
        };
        let content = if is_stdin {
            spool(io::stdin().lock()).map(Content::Spooled)
        } else if path.is_file() {
            Ok(Content::Named)
        } else {
            File::open(path).and_then(spool).map(Content::Spooled)
        };
        Self::of(
            content.map_err(|cause| unreadable(&name, cause))?,
            path,
            name,
        )
    }

    pub fn fetched(url: &str, copy: TempPath) -> Result<Self> {
        Self::of(
            Content::Fetched(Arc::new(copy)),
            Path::new(url),
            url.to_owned(),
        )
    }

    pub(crate) fn of_messages(name: String, messages: Vec<Message>) -> Self {
        Self {
            path: PathBuf::new(),
            name,
            content: Content::Messages(messages.into()),
            codec: None,
        }
    }

    pub(crate) fn messages(&self) -> Option<&[Message]> {
        match &self.content {
            Content::Messages(messages) => Some(messages),
            _ => None,
        }
    }

    fn of(content: Content, path: &Path, name: String) -> Result<Self> {
        let mut input = Self {
            content,
            path: path.to_owned(),
            name,
            codec: None,
        };
        input.codec = match input.head()?[..] {
            [0x1f, 0x8b, ..] => Some(Codec::Gzip),
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Codec::Zstd),
            [b'B', b'Z', b'h', b'1'..=b'9', 0x31 | 0x17, ..] => Some(Codec::Bzip2),
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Some(Codec::Xz),
            _ => None,
        };
        Ok(input)
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    fn file(&self) -> io::Result<File> {
        let mut file = match &self.content {
            Content::Named => File::open(&self.path)?,
            Content::Spooled(file) => file.try_clone()?,
            Content::Fetched(path) => File::open(&**path)?,
            Content::Messages(_) => return Err(io::ErrorKind::Unsupported.into()),
        };
        file.rewind()?;
        Ok(file)
    }

    /// From the start, decompressed. An earlier reader must not be used again.
    pub(crate) fn reader(&self) -> Result<Box<dyn Read + Send>> {
        let open = || -> io::Result<Box<dyn Read + Send>> {
            let file = BufReader::with_capacity(64 << 10, self.file()?);
            Ok(match self.codec {
                None => Box::new(file),
                Some(Codec::Gzip) => Box::new(flate2::bufread::MultiGzDecoder::new(file)),
                Some(Codec::Zstd) => {
                    let mut decoder = zstd::Decoder::with_buffer(file)?;
                    decoder.window_log_max(memory::limit().ilog2().min(MAX_ZSTD_WINDOW_LOG))?;
                    Box::new(decoder)
                }
                Some(Codec::Bzip2) => Box::new(bzip2::bufread::MultiBzDecoder::new(file)),
                Some(Codec::Xz) => {
                    let stream = xz::Stream::new_stream_decoder(memory::limit(), CONCATENATED)?;
                    Box::new(XzDecoder::new_stream(file, stream))
                }
            })
        };
        open().map_err(|cause| unreadable(self, cause))
    }

    /// For a format that is not read from start to end.
    pub(crate) fn seekable(&mut self) -> Result<File> {
        if self.codec.is_some() {
            let plain = spool(self.reader()?).map_err(|cause| unreadable(&self, cause))?;
            (self.content, self.codec) = (Content::Spooled(plain), None);
        }
        self.file().map_err(|cause| unreadable(self, cause))
    }

    fn head(&self) -> Result<Vec<u8>> {
        let mut head = Vec::new();
        let read = self.reader()?.take(256).read_to_end(&mut head);
        read.map_err(|cause| unreadable(self, cause))?;
        Ok(head)
    }

    pub(crate) fn format(&self, given: Option<Format>) -> Result<Format> {
        if let Some(format) = given.filter(|_| self.messages().is_some()) {
            return Ok(format);
        }
        let head = self.head()?;
        let refused = |what| Err(Error::invalid(format!("{self} is {what}")));
        let name = self.name.to_ascii_lowercase();
        let mut endings = name.rsplit('.');
        let ending = endings.find(|it| !["gz", "zst", "zstd", "bz2", "xz"].contains(it));
        // What is left of a first character in any encoding that can be told.
        let first = head.iter().find(|it| it.is_ascii_graphic());
        let is_array = head
            .iter()
            .filter(|it| it.is_ascii_graphic())
            .take(2)
            .eq(b"[{");
        Ok(match (&head[..], given, ending) {
            ([b'P', b'K', 3, 4, ..], ..) => {
                return refused("a ZIP archive or a workbook: unpack it, or save it as CSV");
            }
            ([0xd0, 0xcf, 0x11, 0xe0, ..], ..) => return refused("a workbook: save it as CSV"),
            ([b'O', b'b', b'j', 1, ..], ..) => {
                return refused("an Avro file, which is not supported");
            }
            (_, Some(format), _) => format,
            ([b'P', b'A', b'R', b'1', ..], ..) | (_, _, Some("parquet")) => Format::Parquet,
            (_, _, Some("orc")) => {
                return refused("an ORC file: read its folder with USING hive_acid");
            }
            (_, _, Some("tsv" | "tab")) => Format::Tsv,
            (_, _, Some("csv")) => Format::Csv,
            (_, _, Some("json" | "jsonl" | "ndjson")) => Format::Jsonl,
            _ if first == Some(&b'{') || is_array => Format::Jsonl,
            _ => Format::Csv,
        })
    }

    pub(crate) fn at_line(&self, line: u64, cause: impl Display) -> Error {
        Error::invalid(format!("{self}, line {line}: {cause}"))
    }
}

impl Display for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

fn spool(mut from: impl Read) -> io::Result<Arc<File>> {
    let mut file = tempfile::tempfile()?;
    io::copy(&mut from, &mut file)?;
    Ok(Arc::new(file))
}

pub(crate) fn unreadable(name: impl Display, cause: io::Error) -> Error {
    let of_xz = cause.get_ref().and_then(|it| it.downcast_ref());
    if of_xz == Some(&xz::Error::MemLimit) || cause.to_string().contains(ZSTD_WINDOW_ERROR) {
        return Error::exhausted(format!(
            "cannot read {name}: its dictionary or window takes more than the {} bytes that \
             --memory allows for a file. Decompress it into a pipe",
            memory::limit()
        ));
    }
    match cause.kind() {
        io::ErrorKind::StorageFull => Error::exhausted(format!(
            "cannot keep a copy of {name} in the temporary folder (TMPDIR): {cause}"
        )),
        _ => Error::invalid(format!("cannot read {name}: {cause}")),
    }
}
