//! What happens to a simulated pool, and when.
//!
//! Every run begins alike. The autoscaler packs the pool, Plimsoll is installed, a day of history
//! passes, and the pool shrinks. Most scenarios then have one incident, at the second day's peak.

use std::time::Duration;

use super::workloads::Traffic;

/// When the policy is applied. The autoscaler has settled by then.
pub(super) const INSTALL: Duration = Duration::from_hours(2);
/// The peak of the second day.
pub(super) const INCIDENT: Duration = Duration::from_hours(38);
/// How long the cloud has no machines, in that scenario.
pub(super) const NO_CAPACITY_TIME: Duration = Duration::from_mins(40);

/// One kind of run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Scenario {
    /// Plimsoll is first enabled on a full pool, whose demand never changes.
    SteadyDemand,
    WeekOfDailyLoad,
    Burst,
    RollOut,
    LoadUpByHalf,
    ZoneLoss,
    SpotLoss,
    Drift,
    MassExpiry,
    ScaleToZero,
    NoCapacity,
    AutoscalerRestart,
    DeadAgents,
    DeadController,
    Release,
}

/// One step of a scenario.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Incident {
    Traffic(Traffic),
    RollOut,
    LoseZone,
    /// A tenth of the nodes get two minutes' notice.
    InterruptSpotNodes,
    DriftAllNodes,
    ExpireAllNodes,
    CloudHasCapacity(bool),
    RestartAutoscaler,
    /// From now on the agent of each new node fails to start.
    BreakNewAgents,
    ControllerRuns(bool),
    /// `plimsoll release --drain`
    Release,
}

impl Scenario {
    pub(super) const ALL: [Self; 15] = [
        Self::SteadyDemand,
        Self::WeekOfDailyLoad,
        Self::Burst,
        Self::RollOut,
        Self::LoadUpByHalf,
        Self::ZoneLoss,
        Self::SpotLoss,
        Self::Drift,
        Self::MassExpiry,
        Self::ScaleToZero,
        Self::NoCapacity,
        Self::AutoscalerRestart,
        Self::DeadAgents,
        Self::DeadController,
        Self::Release,
    ];

    pub(super) fn needs_karpenter(self) -> bool {
        matches!(self, Self::Drift | Self::MassExpiry)
    }

    /// Whether the load stays within what the history has shown, so that the policy's risk applies.
    pub(super) fn keeps_usual_load(self) -> bool {
        !matches!(
            self,
            Self::Burst
                | Self::LoadUpByHalf
                | Self::ZoneLoss
                | Self::ScaleToZero
                | Self::NoCapacity
                | Self::AutoscalerRestart
                | Self::DeadAgents
                | Self::DeadController
        )
    }

    pub(super) fn duration(self) -> Duration {
        match self {
            // The reserve of the day in which the pool shrank is held until the 62nd hour.
            Self::SteadyDemand => Duration::from_hours(90),
            Self::WeekOfDailyLoad => Duration::from_hours(7 * 24),
            _ => INCIDENT + Duration::from_hours(6),
        }
    }

    /// The steps, each with its time from the start of the run, in order.
    pub(super) fn incidents(self) -> Vec<(Duration, Incident)> {
        let after = |minutes| INCIDENT + Duration::from_mins(minutes);
        let burst = (after(0), Incident::Traffic(Traffic::Burst));
        let usual_after = |minutes| (after(minutes), Incident::Traffic(Traffic::Usual));
        let only = |incident| vec![(after(0), incident)];

        match self {
            Self::SteadyDemand | Self::WeekOfDailyLoad => Vec::new(),
            Self::Burst => vec![burst, usual_after(60)],
            Self::RollOut => only(Incident::RollOut),
            Self::LoadUpByHalf => vec![
                (after(0), Incident::Traffic(Traffic::UpByHalf)),
                usual_after(180),
            ],
            Self::ZoneLoss => only(Incident::LoseZone),
            Self::SpotLoss => only(Incident::InterruptSpotNodes),
            Self::Drift => only(Incident::DriftAllNodes),
            Self::MassExpiry => only(Incident::ExpireAllNodes),
            Self::ScaleToZero => vec![
                (after(0), Incident::Traffic(Traffic::None)),
                usual_after(180),
            ],
            Self::NoCapacity => vec![
                (after(0), Incident::CloudHasCapacity(false)),
                burst,
                (
                    INCIDENT + NO_CAPACITY_TIME,
                    Incident::CloudHasCapacity(true),
                ),
                usual_after(120),
            ],
            Self::AutoscalerRestart => vec![
                (after(0), Incident::RestartAutoscaler),
                burst,
                usual_after(60),
            ],
            Self::DeadAgents => vec![(after(0), Incident::BreakNewAgents), burst, usual_after(60)],
            Self::DeadController => vec![
                // The pool's ratio is half way up, and its nodes have yet to follow the last step.
                (
                    INSTALL + Duration::from_mins(25 * 60 + 1),
                    Incident::ControllerRuns(false),
                ),
                burst,
                usual_after(60),
                (after(120), Incident::ControllerRuns(true)),
            ],
            Self::Release => only(Incident::Release),
        }
    }
}
