//! Quotes on SGX hardware, from Intel's quoting enclave by way of the AESM service. Untested on
//! hardware.

use std::path::Path;
use std::time::Duration;

use aesm_client::AesmClient;
use aesm_client::unix::AesmClientExt;
use anyhow::{Context, Result, ensure};
use percent_encoding::percent_decode_str;
use sgx_isa::{Report, Targetinfo};

const FIX: &str = "`enclave-query doctor` says what this machine lacks";
/// Where an `sgx_ql_att_key_id_t` names its algorithm, and the value for ECDSA on P-256.
const ALGORITHM: (usize, u32) = (154, 2);

// The layout of a version 3 quote, from Intel's "SGX ECDSA QuoteLibReference DCAP API".
const QE_ID: std::ops::Range<usize> = 28..44;
const SIGNATURE_LENGTH: usize = 432;
const AUTHENTICATION_LENGTH: usize = 1012;
const ENCRYPTED_PPID: [u16; 2] = [2, 3];
const PCK_CHAIN: u16 = 5;

/// A connection to AESM. Every call blocks.
#[derive(Debug)]
pub struct Aesm {
    client: AesmClient,
    key_id: Vec<u8>,
    pck_service: Option<String>,
}

impl Aesm {
    /// Connects to the socket that `ENCLAVE_QUERY_AESM_SOCKET` names, or else to the usual one.
    /// `ENCLAVE_QUERY_PCK_URL` names a [PCK service](Aesm::with_pck_service).
    pub fn connect() -> Result<Self> {
        let aesm = match std::env::var_os("ENCLAVE_QUERY_AESM_SOCKET") {
            Some(socket) => Self::connect_to(socket.as_ref()),
            None => Self::new(AesmClient::new()),
        }?;
        Ok(Self {
            pck_service: std::env::var("ENCLAVE_QUERY_PCK_URL").ok(),
            ..aesm
        })
    }

    /// Connects to the Unix socket at `socket`.
    pub fn connect_to(socket: &Path) -> Result<Self> {
        Self::new(AesmClient::with_path(socket))
    }

    /// Where AESM gives a quote with no PCK certificate, fetches one from `url`: Azure's THIM, or a
    /// PCCS. It is the host that must do so, since THIM answers only the machine itself.
    pub fn with_pck_service(self, url: &str) -> Self {
        Self {
            pck_service: Some(url.to_owned()),
            ..self
        }
    }

    /// Whom an enclave addresses its report to.
    pub fn target_info(&self) -> Result<Targetinfo> {
        let info = self.client.init_quote_ex(self.key_id.clone());
        let info = info.with_context(|| format!("AESM cannot start the quoting enclave; {FIX}"))?;
        Targetinfo::try_copy_from(info.target_info()).context("AESM sent malformed target info")
    }

    /// Has the quoting enclave check `report` and sign it.
    pub fn quote(&self, report: &Report) -> Result<Vec<u8>> {
        // The nonce binds only the quoting enclave's report back to ours, which nobody reads.
        let result =
            self.client
                .get_quote_ex(self.key_id.clone(), bytes(report), None, vec![0; 16]);
        let quote = result
            .with_context(|| format!("AESM gave no quote; {FIX}"))?
            .quote()
            .to_vec();
        let (start, kind, data) =
            certification_data(&quote).context("AESM sent a malformed quote")?;
        match &self.pck_service {
            Some(url) if ENCRYPTED_PPID.contains(&kind) => {
                let chain = fetch_chain(url, &quote[QE_ID], data)
                    .context("cannot fetch the PCK certificate")?;
                with_chain(&quote[..start], &chain)
            }
            _ => Ok(quote),
        }
    }

    fn new(client: AesmClient) -> Result<Self> {
        let ids = client
            .get_supported_att_key_ids()
            .with_context(|| format!("cannot talk to AESM; {FIX}"))?;
        let (offset, ecdsa) = ALGORITHM;
        let key_id = ids
            .into_iter()
            .find(|id| field(id, offset).map(u32::from_le_bytes) == Some(ecdsa));
        let key_id =
            key_id.context("AESM offers no ECDSA quotes; install libsgx-aesm-ecdsa-plugin")?;
        Ok(Self {
            client,
            key_id,
            pck_service: None,
        })
    }
}

/// Where a quote's certification data starts, its type, and the data. No signature covers them.
fn certification_data(quote: &[u8]) -> Option<(usize, u16, &[u8])> {
    let start = AUTHENTICATION_LENGTH
        + 2
        + usize::from(u16::from_le_bytes(field(quote, AUTHENTICATION_LENGTH)?));
    let length = u32::from_le_bytes(field(quote, start + 2)?) as usize;
    Some((
        start,
        u16::from_le_bytes(field(quote, start)?),
        quote.get(start + 6..)?.get(..length)?,
    ))
}

fn with_chain(signed: &[u8], chain: &str) -> Result<Vec<u8>> {
    let length = u32::try_from(chain.len())?;
    let mut quote = [
        signed,
        &PCK_CHAIN.to_le_bytes(),
        &length.to_le_bytes(),
        chain.as_bytes(),
    ]
    .concat();
    let length = u32::try_from(quote.len() - SIGNATURE_LENGTH - 4)?;
    quote[SIGNATURE_LENGTH..][..4].copy_from_slice(&length.to_le_bytes());
    Ok(quote)
}

/// `platform` is the encrypted PPID, and then CPUSVN, PCESVN and the PCE's id.
fn fetch_chain(url: &str, qe_id: &[u8], platform: &[u8]) -> Result<String> {
    let (ppid, levels) = platform
        .split_last_chunk::<20>()
        .context("the quote does not identify its platform")?;
    let (tcb, pce_id) = levels.split_at(18);
    let query = [
        ("qeid", qe_id),
        ("encrypted_ppid", ppid),
        ("cpusvn", &tcb[..16]),
        ("pcesvn", &tcb[16..]),
        ("pceid", pce_id),
    ];
    let response = reqwest::blocking::Client::builder()
        .timeout(Duration::from_secs(30))
        .build()?
        .get(format!("{}/pckcert", url.trim_end_matches('/')))
        .query(&query.map(|(name, value)| (name, hex::encode_upper(value))))
        .query(&[("api-version", "2021-07-22-preview")])
        .header("metadata", "true")
        .send()?
        .error_for_status()?;

    // A PCCS sends the certificate as the body and the rest as headers. THIM sends them all as one
    // JSON object.
    let headers = response.headers().clone();
    let body = response.text()?;
    let json: serde_json::Value = serde_json::from_str(&body).unwrap_or_default();
    let part = |name: &str| {
        let text = json[name]
            .as_str()
            .or_else(|| headers.get(name)?.to_str().ok());
        text.with_context(|| format!("{url} sent no {name}"))
    };
    let certified = part("sgx-Tcbm")?;
    // The quoting enclave's report is signed with the key of one exact patch level.
    ensure!(
        certified.eq_ignore_ascii_case(&hex::encode(tcb)),
        "{url} has a certificate for patch level {certified}, and the quote needs {}; install \
         libsgx-dcap-default-qpl and name that service in /etc/sgx_default_qcnl.conf, so that AESM picks the level",
        hex::encode_upper(tcb)
    );
    let chain = format!(
        "{}\n{}",
        json["pckCert"].as_str().unwrap_or(&body),
        part("sgx-Pck-Certificate-Issuer-Chain")?
    );
    Ok(percent_decode_str(&chain).decode_utf8()?.into_owned())
}

fn field<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}

fn bytes(structure: &impl AsRef<[u8]>) -> Vec<u8> {
    structure.as_ref().to_vec()
}
