//! What the simulator reports, and the driver's error code for each kind of report.

pub type Result<T> = std::result::Result<T, Fault>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    InvalidValue,
    OutOfMemory,
    NotInitialized,
    InvalidDevice,
    InvalidContext,
    InvalidHandle,
    NotFound,
    Unsupported,
    Cubin,
    InvalidPtx,
    PtxVersion,
    InvalidTensorMap,
    LaunchLimit,
    ClusterSize,
    OutOfRange,
    Misaligned,
    IllegalInstruction,
    Deadlock,
    /// Memory or registers were touched while asynchronous work owned them.
    InFlight,
    MissingFence,
    Trap,
}

impl FaultKind {
    /// The `CUresult`. What hardware lets pass as silent corruption is a failed launch here.
    pub fn code(self) -> u32 {
        match self {
            Self::InvalidValue | Self::InvalidTensorMap | Self::LaunchLimit => 1,
            Self::OutOfMemory => 2,
            Self::NotInitialized => 3,
            Self::InvalidDevice => 101,
            Self::InvalidContext => 201,
            Self::Cubin => 209,
            Self::InvalidPtx => 218,
            Self::PtxVersion => 222,
            Self::InvalidHandle => 400,
            Self::NotFound => 500,
            Self::OutOfRange => 700,
            Self::Deadlock => 702,
            Self::IllegalInstruction => 715,
            Self::Misaligned => 716,
            Self::InFlight | Self::MissingFence | Self::Trap => 719,
            Self::Unsupported => 801,
            Self::ClusterSize => 912,
        }
    }
}

/// Boxed, because every simulated instruction returns a `Result`.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.message)]
pub struct Fault(Box<Details>);

#[derive(Debug)]
struct Details {
    kind: FaultKind,
    message: String,
    lane: Option<usize>,
}

impl Fault {
    #[cold]
    pub(crate) fn new(kind: FaultKind, message: String) -> Self {
        let lane = None;
        Self(Box::new(Details { kind, message, lane }))
    }

    pub fn kind(&self) -> FaultKind {
        self.0.kind
    }

    pub(crate) fn lane(&self) -> Option<usize> {
        self.0.lane
    }

    pub(crate) fn in_lane(mut self, lane: usize) -> Self {
        self.0.lane = Some(lane);
        self
    }

    /// Adds a line that says where the fault happened.
    pub(crate) fn at(mut self, place: impl std::fmt::Display) -> Self {
        self.0.message += &format!("\n  {place}");
        self
    }
}

macro_rules! fault {
    ($kind:ident, $($message:tt)+) => {
        $crate::Fault::new($crate::FaultKind::$kind, format!($($message)+))
    };
}

macro_rules! bail {
    ($($fault:tt)+) => {
        return Err($crate::fault::fault!($($fault)+))
    };
}

macro_rules! ensure {
    ($condition:expr, $($fault:tt)+) => {
        if !$condition {
            $crate::fault::bail!($($fault)+);
        }
    };
}

pub(crate) use {bail, ensure, fault};
