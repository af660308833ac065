//! Opens a user's data file, such as a trace or a price list, as a stream of text.
//!
//! The file may be plain or gzip, and UTF-8 or UTF-16. It may be gigabytes long or come from a
//! pipe, so only its beginning is kept in memory.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Cursor, Read},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use flate2::bufread::MultiGzDecoder;
use plimsoll_core::text::decode_by_bom;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
/// The first bytes of a zip archive, which an Excel workbook also is.
const ZIP_MAGIC: &str = "PK\x03\x04";
/// The length of [`Input::head`].
const HEAD_BYTES: usize = 64 << 10;

/// An open data file, decompressed and decoded to UTF-8.
pub struct DataFile<'a> {
    /// The file's name in error messages.
    pub(crate) origin: String,
    /// The beginning of the text, from which callers detect the format.
    pub(crate) head: String,
    /// The whole text, including the head.
    pub(crate) stream: Box<dyn Read + 'a>,
}

impl<'a> DataFile<'a> {
    /// Opens the file at `path`, or standard input if `path` is `-`.
    pub fn open(path: &Path) -> Result<Self> {
        Self::open_with_progress(path, drop)
    }

    /// Opens a file likewise, and calls `progress` with the share of it that has been read.
    pub fn open_with_progress(path: &Path, progress: impl Fn(f64) + 'a) -> Result<Self> {
        if path == Path::new("-") {
            return Self::read("standard input", io::stdin());
        }

        let origin = path.display().to_string();
        let file = File::open(path).with_context(|| origin.clone())?;
        let length = file.metadata().map_or(0, |metadata| metadata.len());
        let reader = ProgressReader {
            file,
            length,
            position: 0,
            progress,
        };
        Self::read(&origin, reader)
    }

    /// Starts to read `bytes`, which error messages call `origin`.
    pub fn read(origin: &str, bytes: impl Read + 'a) -> Result<Self> {
        let mut text = decompress_and_decode(bytes).with_context(|| origin.to_owned())?;

        let mut head_bytes = Vec::new();
        text.by_ref()
            .take(HEAD_BYTES as u64)
            .read_to_end(&mut head_bytes)
            .with_context(|| origin.to_owned())?;

        // The head may end in the middle of a character. The stream keeps the exact bytes.
        let head = String::from_utf8_lossy(&head_bytes).into_owned();
        ensure!(
            !head.starts_with(ZIP_MAGIC),
            "{origin}: is a workbook or a zip archive; save the table as CSV"
        );

        Ok(Self {
            origin: origin.into(),
            head,
            stream: Box::new(Cursor::new(head_bytes).chain(text)),
        })
    }

    /// Whether the text begins like a JSON object, or like an array of objects or arrays.
    pub(crate) fn is_json(&self) -> bool {
        let mut visible = self.head.chars().filter(|char| !char.is_whitespace());
        match visible.next() {
            Some('{') => matches!(visible.next(), Some('"' | '}')),
            Some('[') => matches!(visible.next(), Some('{' | '[' | ']')),
            _ => false,
        }
    }
}

/// A file that reports how much of it has been read.
struct ProgressReader<F> {
    file: File,
    /// The length is 0 for a pipe, which reports nothing.
    length: u64,
    position: u64,
    progress: F,
}

impl<F: Fn(f64)> Read for ProgressReader<F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read(buffer)?;
        self.position += count as u64;
        if self.length > 0 {
            (self.progress)(self.position as f64 / self.length as f64);
        }
        Ok(count)
    }
}

fn decompress_and_decode<'a>(bytes: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut bytes = BufReader::with_capacity(HEAD_BYTES, bytes);
    if bytes.fill_buf()?.starts_with(&GZIP_MAGIC) {
        Ok(Box::new(decode_by_bom(MultiGzDecoder::new(bytes))))
    } else {
        Ok(Box::new(decode_by_bom(bytes)))
    }
}
