//! What can be named at one place in a statement.

use datafusion::error::Result;

use super::columns::Scope;
use crate::syntax::templates::Copier;

pub(super) struct Resolver<'a> {
    pub(super) copier: &'a Copier<'a>,
    /// The `WITH` queries, and the rows of each open `SELECT`, from the outermost in.
    pub(super) withs: Vec<(String, Scope)>,
    pub(super) scopes: Vec<Scope>,
}

impl Resolver<'_> {
    /// Does `work` where names may also be of `scope`, and gives that back.
    pub(super) fn within<T>(
        &mut self,
        scope: &mut Scope,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.scopes.push(std::mem::take(scope));
        let outcome = work(self);
        *scope = self.scopes.pop().unwrap_or_default();
        outcome
    }
}
