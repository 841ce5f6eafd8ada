mod machine;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use enclave_query_attest::{Rules, pcs};
use enclave_query_broker::{POLICY_FILE, Policy};
use enclave_query_runner::Aesm;
use enclave_query_sdk::image::sign::{self, Measured, Signature};

use self::machine::Machine;
use crate::installation;
use crate::stdout::Stdout;

const EXAMPLES: &str = "\
Examples:
  enclave-query doctor
  enclave-query doctor large.sgxs --pccs https://pccs.example:8081";

/// Ice Lake servers. Every source of collateral knows them.
const COMMON_PLATFORM: &str = "00606a000000-platform";

/// Check what this machine lacks to run an image on SGX hardware
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The image [default: the shipped service]
    image: Option<PathBuf>,
    /// Check this source of collateral [default: that of the folder's policy, if it is for
    /// production]
    #[arg(long, value_name = "URL")]
    pccs: Option<String>,
    /// Look for /proc, /sys, /dev and /etc under this folder
    #[arg(long, value_name = "DIR", default_value = "/", hide = true)]
    root: PathBuf,
}

/// What a check found, or else what is wrong and how to fix it.
type Finding = Result<String, (String, &'static str)>;

impl Args {
    pub(crate) fn run(self, directory: &Path) -> Result<()> {
        let machine = Machine { root: &self.root };
        let image = self.image();
        let mut failures = 0;
        let mut report = |check: &str, finding: Finding| {
            failures += usize::from(finding.is_err());
            match finding {
                Ok(found) => writeln!(Stdout, "ok    {check:<11} {found}"),
                Err((fault, fix)) => {
                    writeln!(Stdout, "FAIL  {check:<11} {fault}\n{:<17} fix: {fix}", "")
                }
            }
        };
        report(
            "image",
            image.as_ref().map_or_else(
                |error| Err(fault(error, SIGN)),
                |(_, signed)| release(signed),
            ),
        )?;
        let image = image.ok();
        report(
            "processor",
            machine.processor(image.is_none_or(|(_, signature)| signature.options.avx512)),
        )?;
        report("device", machine.device())?;
        report("permissions", machine.permissions())?;
        report(
            "EPC",
            machine.epc(image.map_or(0, |(measured, _)| measured.memory)),
        )?;
        report("AESM", aesm())?;
        report("PCCS", machine.pccs())?;
        if let Some(finding) = self.collateral(directory) {
            report("collateral", finding)?;
        }
        ensure!(
            failures == 0,
            "{failures} of the checks failed; the simulator (`init --simulate`) needs none of them"
        );
        Ok(())
    }

    fn image(&self) -> Result<(Measured, Signature)> {
        let path = self
            .image
            .clone()
            .map_or_else(installation::service_image, Ok)?;
        let measured = sign::measure(&path)?;
        Ok((
            measured,
            Signature::beside(&path, &measured)?
                .with_context(|| format!("{} is not signed", path.display()))?,
        ))
    }

    /// Only a verifier needs collateral, so a host's folder has nothing to check.
    fn collateral(&self, directory: &Path) -> Option<Finding> {
        let rules = match &self.pccs {
            Some(url) => Rules {
                pccs: Some(url.clone()),
                ..Rules::default()
            },
            None if !directory.join(POLICY_FILE).exists() => return None,
            None => match Policy::read(directory) {
                Ok(policy) => Some(policy.attestation).filter(|rules| !rules.simulated)?,
                Err(error) => return Some(Err((error.to_string(), "correct the policy"))),
            },
        };
        Some(match rules.collateral_dir {
            Some(folder) if folder.is_dir() => Ok(format!("read from {}", folder.display())),
            Some(folder) => Err((
                format!("{} is missing", folder.display()),
                "fill it with `policy collateral`",
            )),
            None => fetch(rules.pccs.as_deref().unwrap_or(pcs::INTEL)).map_err(|error| {
                fault(
                    &error,
                    "allow HTTPS to it, or name another `pccs` or a `collateral_dir` in the policy",
                )
            }),
        })
    }
}

const SIGN: &str = "make an image with `enclave-query sign`, without --debug";

fn release(signature: &Signature) -> Finding {
    match signature.options.debug {
        true => Err((
            "it is signed for debug mode, which no production policy accepts".into(),
            SIGN,
        )),
        false => Ok("signed, and not for debug mode".into()),
    }
}

fn aesm() -> Finding {
    let install = "install sgx-aesm-service, libsgx-aesm-ecdsa-plugin and libsgx-aesm-quote-ex-plugin from Intel's \
                   repository, and run: sudo systemctl enable --now aesmd";
    let certify = "install libsgx-dcap-default-qpl, make the PCCS check pass, and run: sudo systemctl restart aesmd";
    let aesm = Aesm::connect().map_err(|error| {
        (
            format!("it cannot be used: {}", error.root_cause()),
            install,
        )
    })?;
    aesm.target_info().map_err(|error| {
        (
            format!("its quoting enclave does not start: {}", error.root_cause()),
            certify,
        )
    })?;
    Ok("the ECDSA quoting enclave starts".into())
}

fn fetch(url: &str) -> Result<String> {
    let expires = pcs::fetch(url, COMMON_PLATFORM.parse()?)?.expires();
    let date = humantime::format_rfc3339_seconds(expires);
    ensure!(
        SystemTime::now() <= expires,
        "{url} has collateral that expired at {date}"
    );
    Ok(format!("{url} has collateral that is valid until {date}"))
}

fn fault(error: &anyhow::Error, fix: &'static str) -> (String, &'static str) {
    (format!("{error:#}"), fix)
}
