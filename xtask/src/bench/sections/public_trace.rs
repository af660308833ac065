//! Reads the rows of a public trace: Bitbrains' or Google's, as gzip CSV.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use flate2::read::GzDecoder;

use crate::files;

/// A workload's figures during one step of five minutes.
#[derive(Clone, Copy)]
pub(super) enum Row {
    /// Bitbrains' trace has absolute amounts, in millicores and MiB.
    Bitbrains {
        cpu_request: f64,
        cpu_used: f64,
        memory_request: f64,
        memory_used: f64,
    },
    /// Google's trace gives use only as a percentage of the request.
    Google {
        cpu_percent: f64,
        memory_percent: f64,
    },
}

impl Row {
    /// Reads the columns that follow the workload's name. Their number tells the traces apart.
    fn from_columns(columns: &[f64]) -> Option<Self> {
        match *columns {
            [_step, cpu_request, cpu_used, memory_request, memory_used] => Some(Self::Bitbrains {
                cpu_request,
                cpu_used,
                memory_request,
                memory_used,
            }),
            [_step, cpu_percent, memory_percent] => Some(Self::Google {
                cpu_percent,
                memory_percent,
            }),
            _ => None,
        }
    }
}

/// Returns each workload's rows, each converted by `convert`, in the order of the workloads' names.
pub(super) fn read_workloads<T>(path: &Path, convert: impl Fn(Row) -> T) -> Result<Vec<Vec<T>>> {
    let compressed = files::read(path)?;
    let mut reader = csv::Reader::from_reader(GzDecoder::new(compressed.as_slice()));

    let mut by_name: BTreeMap<String, Vec<T>> = BTreeMap::new();
    for record in reader.deserialize::<(String, Vec<f64>)>() {
        let (name, columns) =
            record.with_context(|| format!("{} is not a gzipped CSV", path.display()))?;
        let row = Row::from_columns(&columns).with_context(|| {
            format!(
                "{} has neither Bitbrains' nor Google's columns",
                path.display()
            )
        })?;
        by_name.entry(name).or_default().push(convert(row));
    }
    Ok(by_name.into_values().collect())
}
