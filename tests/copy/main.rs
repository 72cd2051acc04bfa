//! decant against real servers, which these tests start on loopback. Run them with `make test`.

mod cli;
mod connections;
mod consistency;
mod faults;
mod library;
mod page_guards;
mod page_property;
mod page_read;
mod support;
mod tables;
mod target;
mod templates;
mod values;
