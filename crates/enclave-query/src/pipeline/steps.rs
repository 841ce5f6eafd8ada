//! The steps of a query, in order.

use futures::FutureExt;
use futures::future::BoxFuture;

use super::release::{Disclosure, Released};
use super::{Request, Session, Source, approved, parameters, plan, run, statements};
use crate::{Result, Trailer};

/// Runs a request up to its first batch. An approved query runs to its end.
pub(crate) async fn start(session: Session, request: Request) -> Result<Released> {
    let (session, request) = match request.source {
        Source::Approved(call) => approved::prepare(&session, call, None).await?,
        _ => (session, request),
    };
    start_statement(session, request).await
}

/// The same, once an approved query has been turned into its statement.
pub(super) fn start_statement(
    session: Session,
    request: Request,
) -> BoxFuture<'static, Result<Released>> {
    let disclosure = Disclosure::of_purpose(&session.purpose);
    let steps = async move {
        let (plan, granted) = plan::logical_plan(&session, &request.source).await?;
        let mut trailer = Trailer::default();
        trailer.notices.clone_from(&granted.notices);
        let (plan, changed_session) = statements::apply(&session, plan)?;
        trailer.changed_session = Some(changed_session);
        let plan = parameters::bind(plan, request.parameters)?;

        let disclosure = disclosure.under(&granted.execution.grant);
        disclosure.release_progress(&granted.execution, &request.gauge);
        let running = run::start(&session.resources, plan, granted, disclosure);
        disclosure.release(running.boxed(), trailer).await
    };
    // Each future that holds another holds it twice over, and all of it passes through the stack.
    disclosure.guard(steps.boxed()).boxed()
}
