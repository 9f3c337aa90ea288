//! Drives the `belay` binary as a user would. Run it with `make test`, which starts the broker.
#![allow(clippy::unwrap_used, reason = "in a test, a panic is the report")]

#[macro_use]
mod rig;
mod brokers;
mod collector;
mod knowledge;
mod listener;
mod model;
mod topics;

mod access;
mod agent_loop;
mod agents;
mod alerts;
mod authoring;
mod backup;
mod cluster;
mod coding;
mod command_line;
mod console;
mod control;
mod defaults;
mod docs;
mod doctor;
mod encryption;
mod examples;
mod files;
mod formats;
mod history;
mod http;
mod large_values;
mod long_numbers;
mod lost_topics;
mod maintenance;
mod maintenance_models;
mod manuals;
mod mcp;
mod metrics;
mod nodes;
mod oversize;
mod privacy;
mod prometheus;
mod providers;
mod repositories;
mod retention;
mod rows;
mod runs;
mod sandbox;
mod security;
mod sensor_import;
mod sensors;
mod storage;
mod torn;
mod traces;
mod triage;
mod workers;
