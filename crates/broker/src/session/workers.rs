//! Judges the workers that a coordinator presents, by the same checks as the coordinator itself.

use std::time::SystemTime;

use enclave_query_attest::Attested;
use enclave_query_protocol::broker::Certificate;
use enclave_query_protocol::worker::MAX_WORKERS;

use super::{Gate, Session};

/// A worker that passed, or the reason that it did not.
pub(super) type Verdict = (Certificate, Result<Attested, String>);

impl Gate {
    /// A worker that passed in this session's last query passes again while the collateral stays
    /// the same. A change of policy starts a new session.
    pub(super) fn judge_workers(
        &self,
        session: &Session,
        certificates: &[Certificate],
    ) -> Vec<Verdict> {
        let now = SystemTime::now();
        let judge = |certificate: &Certificate| {
            let earlier = session
                .workers
                .iter()
                .find(|(known, _)| known == certificate);
            let passed = earlier.and_then(|(_, verdict)| verdict.clone().ok());
            let current = passed.filter(|attested| self.verifier.is_current(attested, now));
            (
                certificate.clone(),
                current.map_or_else(|| self.judge_worker(session, certificate, now), Ok),
            )
        };
        certificates
            .iter()
            .take(MAX_WORKERS + 1)
            .map(judge)
            .collect()
    }

    fn judge_worker(
        &self,
        session: &Session,
        certificate: &Certificate,
        now: SystemTime,
    ) -> Result<Attested, String> {
        let Session {
            policy,
            attested: coordinator,
            ..
        } = session;
        let worker = self.verifier.verify(
            &certificate.0[..].into(),
            &policy.attestation,
            &policy.approved(),
            now,
        );
        let worker = worker.map_err(|refusal| refusal.to_string())?;
        let actual = worker.measurement();
        let expected = coordinator.measurement();
        if let Some((name, _)) = policy.program(actual) {
            return Err(format!("it is program {name:?}, not a service"));
        }
        // An analyst attests only the coordinator, and so vouches for no other code.
        if policy.program(expected).is_none() && actual != expected {
            return Err(format!(
                "its measurement is {actual}, and the coordinator's is {expected}"
            ));
        }
        if worker.deployment() != coordinator.deployment() {
            return Err("its deployment has other owners than the coordinator's".to_owned());
        }
        Ok(worker)
    }
}
