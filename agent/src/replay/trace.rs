//! A usage trace: one row for each workload and step.

use std::collections::BTreeMap;

use anyhow::Result;

use crate::{
    decide::MAX_WORKLOADS,
    model::{Amount, Bytes, Millicores, Resources},
    text::{CsvFile, quoted},
};

/// A little over a year of five-minute steps.
const MAX_STEPS: u64 = 110_000;
const MAX_ROWS: usize = 1_000_000;
const MIB: f64 = (1 << 20) as f64;

#[derive(Clone, Copy)]
pub struct Reading {
    pub requests: Resources,
    pub cpu: Option<Millicores>,
    pub memory: Option<Bytes>,
}

#[derive(Default)]
pub struct Trace {
    pub workloads: Vec<String>,
    /// By step, then by the index of the workload.
    pub readings: BTreeMap<(u64, usize), Reading>,
    pub first_step: u64,
    pub last_step: u64,
}

impl Trace {
    pub fn read(csv: &CsvFile) -> Result<Self> {
        let column = |name| csv.required(&[name]);
        let (workload, step) = (column("workload")?, column("step")?);
        let (cpu_request, cpu_usage) = (column("cpu_request_m")?, column("cpu_usage_m")?);
        let (memory_request, memory_usage) = (column("mem_request_mib")?, column("mem_usage_mib")?);
        let millis = |value: f64| Millicores::from_f64(value.round());
        let bytes = |mib: f64| Bytes::from_f64(mib * MIB);

        let (mut trace, mut indices) =
            (Self { first_step: u64::MAX, ..Self::default() }, BTreeMap::new());
        csv.each_row(|row| {
            let (name, step) = (row.filled(workload, row.text(workload))?, row.filled(step, row.whole_number(step)?)?);
            let index = indices.get(name).copied().unwrap_or_else(|| {
                indices.insert(name.to_owned(), trace.workloads.len());
                trace.workloads.push(name.into());
                trace.workloads.len() - 1
            });
            let requests = Resources {
                cpu: millis(row.filled(cpu_request, row.amount(cpu_request)?)?),
                memory: bytes(row.filled(memory_request, row.amount(memory_request)?)?),
            };
            let (cpu, memory) = (row.amount(cpu_usage)?.map(millis), row.amount(memory_usage)?.map(bytes));
            let repeated = trace.readings.insert((step, index), Reading { requests, cpu, memory }).is_some();
            (trace.first_step, trace.last_step) = (trace.first_step.min(step), trace.last_step.max(step));
            let problem = if repeated {
                format!("{} has a second row for step {step}; give each pod a name of its own", quoted(name))
            } else if index >= MAX_WORKLOADS {
                format!("a node's history holds at most {MAX_WORKLOADS} workloads; replay one node's pods")
            } else if trace.last_step - trace.first_step >= MAX_STEPS {
                format!("step: the trace spans more than the limit of {MAX_STEPS} steps; count in steps of 300 s")
            } else if trace.readings.len() > MAX_ROWS {
                format!("the trace has more than the limit of {MAX_ROWS} rows; split it")
            } else {
                return Ok(());
            };
            Err(row.error(problem))
        })?;
        Ok(trace)
    }
}
