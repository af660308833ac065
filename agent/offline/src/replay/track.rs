//! One pod's requests and use, in steps of five minutes.

use plimsoll_core::model::{Amount, Bytes, Millicores, Resource, Resources};

const MIB: f64 = (1 << 20) as f64;

/// Millicores and MiB, in little room. Not a number where there is no reading.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sample {
    pub cpu: f32,
    pub mib: f32,
}

impl Sample {
    pub const UNREAD: Self = Self {
        cpu: f32::NAN,
        mib: f32::NAN,
    };
    const AWAY: Self = Self {
        cpu: -1.0,
        mib: -1.0,
    };

    pub fn of(amounts: Resources) -> Self {
        Self {
            cpu: amounts.cpu.0 as f32,
            mib: (amounts.memory.as_f64() / MIB) as f32,
        }
    }

    /// In millicores or bytes.
    pub fn only(resource: Resource, used: f64) -> Self {
        match resource {
            Resource::Cpu => Self {
                cpu: used as f32,
                ..Self::UNREAD
            },
            Resource::Memory => Self {
                mib: (used / MIB) as f32,
                ..Self::UNREAD
            },
        }
    }

    /// No reading counts as none.
    pub fn amounts(self) -> Resources {
        Resources {
            cpu: self.cpu().unwrap_or_default(),
            memory: self.memory().unwrap_or_default(),
        }
    }

    pub fn or(self, other: Self) -> Self {
        let or = |own: f32, other| if own.is_nan() { other } else { own };
        Self {
            cpu: or(self.cpu, other.cpu),
            mib: or(self.mib, other.mib),
        }
    }

    pub fn min(self, other: Self) -> Self {
        Self {
            cpu: self.cpu.min(other.cpu),
            mib: self.mib.min(other.mib),
        }
    }

    pub fn cpu(self) -> Option<Millicores> {
        (!self.cpu.is_nan()).then(|| Millicores::from_f64(self.cpu.round().into()))
    }

    pub fn memory(self) -> Option<Bytes> {
        (!self.mib.is_nan()).then(|| Bytes::from_f64(f64::from(self.mib) * MIB))
    }

    /// The greater of each, or the one that has a reading.
    pub fn max(self, other: Self) -> Self {
        Self {
            cpu: self.cpu.max(other.cpu),
            mib: self.mib.max(other.mib),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Track {
    first: usize,
    samples: Vec<Sample>,
    /// From each of these steps on, in order.
    pub requests: Vec<(usize, Resources)>,
}

impl Track {
    pub fn steps(&self) -> std::ops::Range<usize> {
        self.first..self.first + self.samples.len()
    }

    /// Absent while the pod is away.
    pub fn at(&self, step: usize) -> Option<Sample> {
        self.samples
            .get(step.checked_sub(self.first)?)
            .copied()
            .filter(|it| it.cpu != Sample::AWAY.cpu)
    }

    pub fn requests_at(&self, step: usize) -> Resources {
        let later = self.requests.partition_point(|change| change.0 <= step);
        self.requests
            .get(later.saturating_sub(1))
            .map(|change| change.1)
            .unwrap_or_default()
    }

    pub fn mean(&self) -> Sample {
        let mean = |of: fn(&Sample) -> f32| {
            let read = self.samples.iter().map(of).filter(|it| *it >= 0.0);
            read.clone().sum::<f32>() / read.count() as f32
        };
        Sample {
            cpu: mean(|it| it.cpu),
            mib: mean(|it| it.mib),
        }
    }

    /// Gives this to those of the steps in which the pod is away.
    pub fn fill(&mut self, steps: std::ops::Range<usize>, sample: Sample) {
        steps.for_each(|step| self.add(step, self.at(step).unwrap_or(sample)));
    }

    /// Takes an absence of up to this many steps for a lack of readings.
    pub fn bridge(&mut self, longest: usize) {
        let absences = self.samples.split_mut(|it| it.cpu != Sample::AWAY.cpu);
        absences
            .filter(|steps| steps.len() <= longest)
            .for_each(|steps| steps.fill(Sample::UNREAD));
    }

    /// Where the step has a sample already, the greater counts.
    pub fn add(&mut self, step: usize, sample: Sample) {
        if self.samples.is_empty() || step < self.first {
            let before = if self.samples.is_empty() {
                0
            } else {
                self.first - step
            };
            self.samples
                .splice(0..0, std::iter::repeat_n(Sample::AWAY, before));
            self.first = step;
        }
        let sample = self.at(step).map_or(sample, |known| known.max(sample));
        self.samples
            .resize(self.samples.len().max(step + 1 - self.first), Sample::AWAY);
        self.samples[step - self.first] = sample;
    }
}
