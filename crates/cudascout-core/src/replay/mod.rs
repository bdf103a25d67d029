//! Adapts a recorded inventory, so that a query gets the same result as on the live machine.

mod explicit_paths;
mod scope_filter;
mod variables;

pub use explicit_paths::was_searched;
pub use scope_filter::restrict_to_scope;
pub use variables::set_variable;
