//! decant against real servers, which these tests start on loopback. Run them with `make test`.

mod cli;
mod clickhouse;
mod conformance;
mod connections;
mod consistency;
mod faults;
mod files;
mod increments;
mod indexes;
mod library;
mod page_guards;
mod page_property;
mod page_read;
mod plans;
mod postgres_target;
mod rejects;
mod restart;
mod server;
mod support;
mod tables;
mod target;
mod templates;
mod tuning;
mod values;
mod verify;
mod watermarks;
