//! Transactions that Kafka commits in some partitions and aborts in the others.
//!
//! A broker that is killed, and is back before the others have missed it, acts for a few seconds on
//! a decision to commit that it never replicated. The next coordinator knows nothing of that, and
//! aborts what is left. Only a producer's last transaction can be torn so, and all its records are
//! in the log by then. So whoever goes on from it looks, and makes up for the aborted part.

pub(crate) mod intake;
pub(crate) mod owner;
pub(crate) mod tag;
