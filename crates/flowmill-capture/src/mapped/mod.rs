//! Reading a capture that lies whole in memory.

pub(crate) mod reader;
pub(crate) mod scan;
pub(crate) mod window;
