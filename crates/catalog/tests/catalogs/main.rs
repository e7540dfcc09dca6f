//! The catalogs, through their public interface.

#![cfg(test)]

mod mock;
mod pointers;
#[cfg(feature = "server")]
mod postgres;
#[cfg(feature = "reference")]
mod reference;
mod rest;
mod rest_login;
mod sqlite;
mod support;
mod urls;
mod vended_keys;
