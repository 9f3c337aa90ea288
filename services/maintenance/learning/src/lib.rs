//! Sentence embeddings and a calibrated classifier, on the CPU.
//!
//! This is a crate of its own so that it is optimised in every build, and its dependencies are
//! compiled once. Keep its functions free of type parameters, or their callers compile them.

#![warn(missing_docs)]

mod bert;
mod calibration;
mod classifier;
mod embedder;
mod features;
pub mod hub;
mod linear;
mod simd;
mod svm;
mod term_weights;
mod vectors;
mod weights;

pub use classifier::{Classifier, Prediction};
pub use embedder::Embedder;
pub use features::Example;
pub use features::{Features, fingerprint};
pub use vectors::{Vector, VectorStore};
