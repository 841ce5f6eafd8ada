//! The ring's layout and rules.
//!
//! # Layout
//! The host allocates [`SIZE`] bytes, aligned to a page: one [`Control`], and then the data slots.
//! Everything in `Control` is an aligned 64-bit word, the only kind of access to untrusted memory
//! that needs no further care under INTEL-SA-00615 and INTEL-SA-00657.
//!
//! The enclave opens the EDP stream named [`STREAM`], whose peer address is the ring's address in
//! decimal. A write to that stream wakes the host, and a read from it sleeps until the host wants
//! the enclave to look at its completions.
//!
//! # A request
//! A request takes one free slot, and the slot's index is its id. The enclave writes the input to
//! the slot, appends a [`Submission`], and advances [`Control::submitted`]. The slot is then the
//! host's, until it has written the output over the input, appended a [`Completion`], and advanced
//! [`Control::completed`]. Requests complete in any order. The counters never wrap, and entry *n*
//! is at *n* modulo [`SLOTS`]. A queue has an entry for each slot, so it never fills.
//!
//! # What the enclave must not trust
//! Anything. The host can change any byte at any moment. So the enclave keeps its own counters and
//! its own [`Ledger`](crate::ledger::Ledger) of what it asked for, reads each word once, and copies
//! output in before it looks at it. The ring gives output no authenticity: digests and TLS do that.
//! The enclave puts only ciphertext and public values here.

use std::ops::Range;
use std::sync::atomic::AtomicU64;

/// The name of the EDP stream that goes with the ring. It carries the version of this ABI.
pub const STREAM: &str = "enclave-query-ring/1";

/// The number of slots. The first [`LARGE_SLOTS`] are large, and the rest are small.
pub const SLOTS: usize = 1536;
/// The number of slots for reading files, for uploads, and for connections that carry much.
pub const LARGE_SLOTS: usize = 512;
/// The size of such a slot.
pub const LARGE_SLOT_SIZE: usize = 1 << 20;
/// The size of a slot for everything else.
pub const SMALL_SLOT_SIZE: usize = 64 << 10;

/// The size of the whole ring.
pub const SIZE: usize = slot_bytes(SLOTS - 1).end;

/// The start of the ring.
#[repr(C, align(4096))]
pub struct Control {
    /// Written by the enclave: how many submissions it has made.
    pub submitted: Word,
    /// Written by the enclave: how many of its threads have nothing to do. While none has, the host
    /// need not wake it.
    pub idle_threads: Word,
    /// Written by the enclave: nonzero while a thread looks for completions without pause, and so
    /// need not be woken.
    pub watching: Word,
    /// Written by the enclave: how many completions it has collected. The host wakes it for one
    /// that has waited long.
    pub collected: Word,
    /// Written by the host: how many submissions it has taken.
    pub taken: Word,
    /// Written by the host: how many completions it has made.
    pub completed: Word,
    /// Written by the host: nonzero when it has stopped polling, and must be woken to see a
    /// submission.
    pub host_asleep: Word,
    /// The buffer of reads and writes on the stream. Its value means nothing.
    pub signal: Word,
    /// Encoded [`Submission`]s.
    pub submissions: [[AtomicU64; 4]; SLOTS],
    /// Encoded [`Completion`]s.
    pub completions: [AtomicU64; SLOTS],
}

/// A word on a cache line of its own.
#[repr(C, align(64))]
pub struct Word(pub AtomicU64);

/// Where a slot lies in the ring.
pub const fn slot_bytes(slot: usize) -> Range<usize> {
    let (large, small, size) = match slot.checked_sub(LARGE_SLOTS) {
        None => (slot, 0, LARGE_SLOT_SIZE),
        Some(small) => (LARGE_SLOTS, small, SMALL_SLOT_SIZE),
    };
    let start = size_of::<Control>() + large * LARGE_SLOT_SIZE + small * SMALL_SLOT_SIZE;
    start..start + size
}

/// What the enclave can ask for. The enclave chooses the numbers of sockets, spill files and
/// uploads, and never reuses one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    /// Output: the deployment, the number of threads to run queries on, and the workers' addresses,
    /// as a JSON array. If there is any input, a fourth item is the most threads that the enclave
    /// may start for queries. A runner that gives none does not know [`Operation::Heartbeat`].
    Deployment,
    /// Output: the quoting enclave's TARGETINFO.
    TargetInfo,
    /// Input: a REPORT. Output: its quote.
    Quote,
    /// Input: an owner's name, a slash, and a location in its storage. Output: exactly the bytes
    /// asked for.
    Read {
        /// Where in the file to start.
        offset: u64,
    },
    /// Input: an owner's name. Connects this socket to its broker.
    Connect(u64),
    /// Input: a worker's address. Connects this socket to it.
    ConnectWorker(u64),
    /// Connects this socket to the next analyst, or a worker's to the next enclave. [`MISSING`]
    /// means that there will be no more.
    Accept(u64),
    /// Input: bytes, all of which are sent on this socket.
    Send(u64),
    /// Output: the next bytes of this socket, or none at its end.
    Receive(u64),
    /// Closes this socket, and fails its other requests.
    Close(u64),
    /// Input: bytes to write to a spill file, which is created if need be.
    WriteSpill {
        /// The file.
        file: u64,
        /// Where in the file to start.
        offset: u64,
    },
    /// Output: exactly the bytes asked for, from a spill file.
    ReadSpill {
        /// The file.
        file: u64,
        /// Where in the file to start.
        offset: u64,
    },
    /// Removes this spill file.
    RemoveSpill(u64),
    /// Input: an owner's name, a slash, and a new file's name in its storage. Starts this upload.
    Create(u64),
    /// Input: the next bytes of this upload. An upload has one request at a time.
    Append(u64),
    /// Ends this upload, and completes once its file would survive a loss of power.
    Finish(u64),
    /// Gives this upload up. What it has stored stays, for its owner to remove.
    Abandon(u64),
    /// Says that a service can still run a query.
    Heartbeat,
}

/// A request, as the host sees it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Submission {
    /// Its slot.
    pub slot: u16,
    /// What to do.
    pub operation: Operation,
    /// The length of the input.
    pub input: u32,
    /// The greatest length of the output.
    pub output: u32,
}

/// The end of a request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Completion {
    /// The request's slot.
    pub slot: u16,
    /// [`DONE`], [`MISSING`] or [`FAILED`].
    pub status: u16,
    /// The length of the output.
    pub length: u32,
}

/// The request succeeded.
pub const DONE: u16 = 0;
/// The file does not exist, or ends too soon. There is no output.
pub const MISSING: u16 = 1;
/// The request failed. The output is the reason, as text of at most [`MAX_REASON`] bytes.
pub const FAILED: u16 = 2;
/// The longest reason for a failure.
pub const MAX_REASON: u32 = 1024;

impl Operation {
    /// Whether it takes a large slot. Spilling writes take small ones, so that they never wait
    /// behind read-ahead.
    pub fn is_large(self) -> bool {
        matches!(
            self,
            Self::Read { .. } | Self::ReadSpill { .. } | Self::Append(_)
        )
    }

    /// Whether the host wakes even a busy enclave when it completes, as it must for an analyst to
    /// be heard.
    pub fn is_urgent(self) -> bool {
        !self.is_large() && !matches!(self, Self::WriteSpill { .. })
    }
}

impl Submission {
    /// The four words of a queue entry: the operation's code above the slot, the output's length
    /// above the input's, and two arguments.
    pub fn encode(self) -> [u64; 4] {
        let (code, a, b) = match self.operation {
            Operation::Deployment => (0, 0, 0),
            Operation::TargetInfo => (1, 0, 0),
            Operation::Quote => (2, 0, 0),
            Operation::Read { offset } => (3, 0, offset),
            Operation::Connect(socket) => (4, socket, 0),
            Operation::Accept(socket) => (5, socket, 0),
            Operation::Send(socket) => (6, socket, 0),
            Operation::Receive(socket) => (7, socket, 0),
            Operation::Close(socket) => (8, socket, 0),
            Operation::WriteSpill { file, offset } => (9, file, offset),
            Operation::ReadSpill { file, offset } => (10, file, offset),
            Operation::RemoveSpill(file) => (11, file, 0),
            Operation::Create(upload) => (12, upload, 0),
            Operation::Append(upload) => (13, upload, 0),
            Operation::Finish(upload) => (14, upload, 0),
            Operation::Abandon(upload) => (15, upload, 0),
            Operation::ConnectWorker(socket) => (16, socket, 0),
            Operation::Heartbeat => (17, 0, 0),
        };
        [
            code << 16 | u64::from(self.slot),
            u64::from(self.output) << 32 | u64::from(self.input),
            a,
            b,
        ]
    }

    /// The inverse of [`Submission::encode`], for a known operation whose lengths fit its slot.
    pub fn decode([head, lengths, a, b]: [u64; 4]) -> Option<Self> {
        let operation = match head >> 16 {
            0 => Operation::Deployment,
            1 => Operation::TargetInfo,
            2 => Operation::Quote,
            3 => Operation::Read { offset: b },
            4 => Operation::Connect(a),
            5 => Operation::Accept(a),
            6 => Operation::Send(a),
            7 => Operation::Receive(a),
            8 => Operation::Close(a),
            9 => Operation::WriteSpill { file: a, offset: b },
            10 => Operation::ReadSpill { file: a, offset: b },
            11 => Operation::RemoveSpill(a),
            12 => Operation::Create(a),
            13 => Operation::Append(a),
            14 => Operation::Finish(a),
            15 => Operation::Abandon(a),
            16 => Operation::ConnectWorker(a),
            17 => Operation::Heartbeat,
            _ => return None,
        };
        let slot = head as u16;
        let input = lengths as u32;
        let output = (lengths >> 32) as u32;
        let fits = usize::from(slot) < SLOTS
            && input.max(output) as usize <= slot_bytes(slot.into()).len();
        fits.then_some(Self {
            slot,
            operation,
            input,
            output,
        })
    }
}

impl Completion {
    /// The one word of a queue entry: the length above the status above the slot.
    pub fn encode(self) -> u64 {
        u64::from(self.length) << 32 | u64::from(self.status) << 16 | u64::from(self.slot)
    }

    /// The inverse of [`Completion::encode`]. Nothing in the result is checked.
    pub fn decode(word: u64) -> Self {
        Self {
            slot: word as u16,
            status: (word >> 16) as u16,
            length: (word >> 32) as u32,
        }
    }
}
