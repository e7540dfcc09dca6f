//! The library, through its public interface.

mod lifecycle;
mod split;
