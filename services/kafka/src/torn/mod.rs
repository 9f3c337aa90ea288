//! Repairs torn transactions, which Kafka commits in some partitions and aborts in the others.
//!
//! A broker that is killed, and returns before the others have noticed, acts for a few seconds on a
//! decision to commit that it never replicated. The next coordinator knows nothing of that, and
//! aborts the rest. Only a producer's last transaction can be torn in this way, and all its records
//! are in the log by then. So the producer's successor checks it, and redoes the aborted part.

pub(crate) mod intake;
pub(crate) mod owner;
pub(crate) mod tag;
