//! The instructions that an image may use. CPUID faults in an enclave, so this is settled when it
//! is built.

use anyhow::{Result, bail, ensure};

/// The processors that an image runs on.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Cpu {
    /// The name that both rustc and gcc have for it.
    model: &'static str,
    /// Features beyond the model's, by rustc's names.
    extra: Vec<&'static str>,
}

macro_rules! detected {
    ($($feature:tt),*) => { [$(($feature, is_x86_feature_detected!($feature))),*] };
}

impl Cpu {
    /// Ice Lake servers and later, which are the processors with SGX2.
    pub fn production() -> Self {
        Self {
            model: "icelake-server",
            extra: Vec::new(),
        }
    }

    /// What `ENCLAVE_QUERY_CPU` names (`production` or `native`), or else [`Cpu::native`].
    pub fn from_env() -> Result<Self> {
        match std::env::var("ENCLAVE_QUERY_CPU").as_deref() {
            Ok("production") => Ok(Self::production()),
            Ok("native") | Err(_) => Self::native(),
            Ok(other) => {
                bail!("ENCLAVE_QUERY_CPU is `{other}`, but must be `production` or `native`")
            }
        }
    }

    /// [`Cpu::production`] where this machine can run that, and else the most that it can run in
    /// the simulator.
    pub fn native() -> Result<Self> {
        for (feature, present) in detected!(
            "avx2",
            "bmi2",
            "fma",
            "aes",
            "pclmulqdq",
            "rdrand",
            "rdseed"
        ) {
            ensure!(
                present,
                "this processor lacks {feature}, which enclave images need even in the simulator"
            );
        }
        let optional = detected!("adx", "aes", "pclmulqdq", "sha", "vaes", "vpclmulqdq");
        let ice_lake = detected!(
            "avx512vl",
            "avx512bw",
            "avx512vbmi2",
            "avx512bitalg",
            "avx512vnni",
            "avx512ifma",
            "gfni"
        );
        if optional
            .iter()
            .chain(&ice_lake)
            .all(|(_, present)| *present)
        {
            return Ok(Self::production());
        }
        let extra = optional
            .iter()
            .filter(|(_, present)| *present)
            .map(|(feature, _)| *feature)
            .collect();
        Ok(Self {
            model: "x86-64-v3",
            extra,
        })
    }

    /// The compilers' flags that give a native program the same instructions: rustc's, then gcc's.
    pub fn native_flags(&self) -> (String, String) {
        let extra: String = self
            .extra
            .iter()
            .map(|feature| format!(" -Ctarget-feature=+{feature}"))
            .collect();
        (format!("-Ctarget-cpu={}{extra}", self.model), self.c_flag())
    }

    /// The target's fences against load value injection cost 2-19x, and Ice Lake and later do not
    /// need them.
    pub(crate) fn rust_flags(&self) -> [String; 2] {
        let extra: String = self
            .extra
            .iter()
            .map(|feature| format!(",+{feature}"))
            .collect();
        [
            format!("-Ctarget-cpu={}", self.model),
            format!("-Ctarget-feature=-lvi-cfi,-lvi-load-hardening{extra}"),
        ]
    }

    pub(crate) fn c_flag(&self) -> String {
        format!("-march={}", self.model)
    }
}
