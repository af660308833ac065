//! A file of data as a stream of text, whether it is plain or gzip, UTF-8 or UTF-16.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Cursor, Read},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use flate2::bufread::MultiGzDecoder;
use plimsoll_core::text::decode_by_bom;

const GZIP: [u8; 2] = [0x1f, 0x8b];
const ZIP: &str = "PK\x03\x04";
const HEAD_BYTES: u64 = 64 << 10;

pub struct Input<'a> {
    pub origin: String,
    /// The beginning, by which to tell what the file is.
    pub head: String,
    /// From the beginning.
    pub stream: Box<dyn Read + 'a>,
}

impl<'a> Input<'a> {
    /// `-` is standard input.
    pub fn open(path: &Path) -> Result<Self> {
        if path == Path::new("-") {
            return Self::read("standard input", io::stdin());
        }
        let origin = path.display().to_string();
        Self::read(&origin, File::open(path).with_context(|| origin.clone())?)
    }

    pub fn read(origin: &str, bytes: impl Read + 'a) -> Result<Self> {
        let (mut bytes, mut start) = (
            BufReader::with_capacity(HEAD_BYTES as usize, bytes),
            Vec::new(),
        );
        let named = || origin.to_owned();
        let mut rest: Box<dyn Read> = match bytes.fill_buf().with_context(named)?.starts_with(&GZIP)
        {
            true => Box::new(decode_by_bom(MultiGzDecoder::new(bytes))),
            false => Box::new(decode_by_bom(bytes)),
        };
        rest.by_ref()
            .take(HEAD_BYTES)
            .read_to_end(&mut start)
            .with_context(named)?;
        let head = String::from_utf8_lossy(&start).into_owned();
        ensure!(
            !head.starts_with(ZIP),
            "{origin}: is a workbook or a zip archive; save the table as CSV"
        );
        Ok(Self {
            origin: origin.into(),
            head,
            stream: Box::new(Cursor::new(start).chain(rest)),
        })
    }

    pub fn is_json(&self) -> bool {
        let mut marks = self.head.chars().filter(|c| !c.is_whitespace());
        matches!(
            (marks.next(), marks.next()),
            (Some('{'), Some('"' | '}')) | (Some('['), Some('{' | '[' | ']'))
        )
    }
}
