//! Refuses SQL that is too large or too deep, before anything recurses over it: a stack overflow
//! ends the enclave.

mod bounds;
mod plan;
mod syntax;
mod tokens;

pub(super) use self::bounds::{MAX_NESTING, MAX_VIEWS};
pub(super) use self::plan::check as check_plan;
pub(super) use self::syntax::check as check_syntax;
pub(super) use self::tokens::check as check_text;
