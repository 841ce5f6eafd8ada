//! Stand-ins, on loopback, for the services around an SGX machine: AESM, and a PCCS or Azure's
//! THIM.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::thread;

use enclave_query_attest::Collateral;
use enclave_query_simulator::QuotingEnclave;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use prost::encoding::{self, WireType};
use sgx_isa::Report;

/// An HTTP service whose answers a test can change. It lasts as long as the process.
#[derive(Debug, Clone)]
pub struct Service {
    /// Its origin, as `http://127.0.0.1:PORT`.
    pub url: String,
    state: Arc<Mutex<State>>,
}

/// What a [`Service`] sends for each request whose target starts with `target`.
#[derive(Debug, Clone)]
pub struct Answer {
    /// The start of the path and query, after `/sgx/certification/v4/`.
    pub target: String,
    /// Names and values.
    pub headers: Vec<(&'static str, String)>,
    /// The body.
    pub body: Vec<u8>,
}

#[derive(Debug, Default)]
struct State {
    answers: Vec<Answer>,
    heard: Vec<String>,
}

impl Service {
    /// The path of version 4 of the API.
    pub const API: &str = "/sgx/certification/v4/";

    /// Starts a service. To a request that it has no answer for, it says that it is unavailable.
    pub fn start(answers: Vec<Answer>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let state = Arc::new(Mutex::new(State {
            answers,
            heard: Vec::new(),
        }));
        let service = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            state: state.clone(),
        };
        thread::spawn(move || {
            for mut socket in listener.incoming().flatten() {
                let lines = BufReader::new(&socket)
                    .lines()
                    .map_while(Result::ok)
                    .take_while(|line| !line.is_empty());
                let head = lines.collect::<Vec<_>>().join("\n");
                // The client may have gone.
                let _ = socket.write_all(&state.lock().unwrap().respond(head));
            }
        });
        service
    }

    /// Replaces its answers.
    pub fn answer(&self, answers: Vec<Answer>) {
        self.state.lock().unwrap().answers = answers;
    }

    /// The request line and headers of each request so far.
    pub fn heard(&self) -> Vec<String> {
        self.state.lock().unwrap().heard.clone()
    }
}

impl State {
    fn respond(&mut self, head: String) -> Vec<u8> {
        let asked =
            |answer: &&Answer| head.starts_with(&format!("GET {}{}", Service::API, answer.target));
        let (status, headers, body) = match self.answers.iter().find(asked) {
            Some(answer) => ("200 OK", &answer.headers[..], &answer.body[..]),
            None => ("503 Service Unavailable", &[][..], &[][..]),
        };
        let headers: String = headers
            .iter()
            .map(|(name, value)| format!("{name}: {value}\r\n"))
            .collect();
        let start = format!(
            "HTTP/1.1 {status}\r\n{headers}Content-Length: {}\r\nConnection: close\r\n\r\n",
            body.len()
        );
        self.heard.push(head);
        [start.as_bytes(), body].concat()
    }
}

/// `text` as these services put a certificate in a header.
pub fn escape(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

/// How a PCCS serves `collateral`, for a platform that the authority `platform` or `processor`
/// certifies.
pub fn pccs_answers(collateral: &Collateral, authority: &str) -> Vec<Answer> {
    let parts = collateral.signed();
    let fmspc = serde_json::from_str::<serde_json::Value>(&parts.tcb_info).unwrap()["fmspc"]
        .as_str()
        .unwrap()
        .to_uppercase();
    let signed = |name, text, signature| {
        format!(
            r#"{{"{name}":{text},"signature":"{}"}}"#,
            hex::encode(signature)
        )
        .into()
    };
    let answer = |target, header, chain, body| Answer {
        target,
        headers: vec![(header, escape(chain))],
        body,
    };
    let tcb_info = signed("tcbInfo", &parts.tcb_info, &parts.tcb_info_signature);
    let qe_identity = signed(
        "enclaveIdentity",
        &parts.qe_identity,
        &parts.qe_identity_signature,
    );
    let pck_crl = format!("pckcrl?ca={authority}&encoding=der ");
    vec![
        answer(
            format!("tcb?fmspc={fmspc} "),
            "TCB-Info-Issuer-Chain",
            &parts.tcb_info_issuer_chain,
            tcb_info,
        ),
        answer(
            "qe/identity ".into(),
            "SGX-Enclave-Identity-Issuer-Chain",
            &parts.qe_identity_issuer_chain,
            qe_identity,
        ),
        answer(
            pck_crl,
            "SGX-PCK-CRL-Issuer-Chain",
            &parts.pck_crl_issuer_chain,
            parts.pck_crl.clone(),
        ),
        Answer {
            target: "rootcacrl ".into(),
            headers: Vec::new(),
            body: hex::encode(&parts.root_ca_crl).into(),
        },
    ]
}

/// How a stand-in for AESM behaves. It speaks the protocol of Intel's `messages.proto`, and the
/// simulator quotes.
#[derive(Debug, Clone, Copy)]
pub struct AesmService {
    /// The algorithms of the keys that it offers: 0 is EPID, and 2 is ECDSA.
    pub algorithms: &'static [u32],
    /// The error code with which the quoting enclave starts.
    pub init_error: u64,
    /// Changes each quote.
    pub alter: fn(Vec<u8>) -> Vec<u8>,
}

#[derive(Debug, PartialEq)]
enum Field {
    Number(u64),
    Bytes(Vec<u8>),
}

impl Default for AesmService {
    fn default() -> Self {
        Self {
            algorithms: &[0, 0, 2],
            init_error: 0,
            alter: |quote| quote,
        }
    }
}

impl AesmService {
    /// Serves at `socket`, for as long as the process lasts.
    pub fn start(self, socket: &Path) {
        let listener = UnixListener::bind(socket).unwrap();
        thread::spawn(move || {
            listener
                .incoming()
                .flatten()
                .for_each(|connection| self.serve(connection))
        });
    }

    /// A connection carries one request. A message is its length, and then one field whose number
    /// is its type.
    fn serve(self, mut connection: UnixStream) {
        let mut length = [0; 4];
        connection.read_exact(&mut length).unwrap();
        let mut message = vec![0; u32::from_ne_bytes(length) as usize];
        connection.read_exact(&mut message).unwrap();
        let [(kind, Field::Bytes(request))] = &decode(&message)[..] else {
            panic!("not one request")
        };
        let reply = encode(&[(
            *kind,
            Field::Bytes(encode(&self.reply(*kind, &decode(request)))),
        )]);
        connection
            .write_all(&[&(reply.len() as u32).to_ne_bytes()[..], &reply].concat())
            .unwrap();
    }

    fn reply(self, kind: u32, request: &[(u32, Field)]) -> Vec<(u32, Field)> {
        use Field::{Bytes, Number};
        let field = |number| {
            &request
                .iter()
                .find(|(found, _)| *found == number)
                .unwrap()
                .1
        };
        let key_id = |algorithm: &u32| [&[0; 154][..], &algorithm.to_le_bytes(), &[0; 98]].concat();
        let enclave = QuotingEnclave::new().unwrap();
        let quote = |report: &Report| (self.alter)(enclave.quote(report).unwrap());
        if (15..=17).contains(&kind) {
            assert_eq!(
                field(if kind == 17 { 2 } else { 1 }),
                &Bytes(key_id(&2)),
                "not the ECDSA key"
            );
        }
        let fields = match kind {
            21 => vec![(2, Number(self.algorithms.len() as u64))],
            22 => vec![(2, Bytes(self.algorithms.iter().flat_map(key_id).collect()))],
            15 if self.init_error != 0 => return vec![(1, Number(self.init_error))],
            15 if field(3) == &Number(0) => vec![(3, Number(32))],
            15 => vec![
                (
                    2,
                    Bytes(AsRef::<[u8]>::as_ref(&enclave.target_info()).to_vec()),
                ),
                (4, Bytes(vec![0; 32])),
            ],
            // The length of an ECDSA signature in a certificate varies, so this is an upper bound.
            16 => vec![(2, Number(8192))],
            17 => {
                let (Bytes(report), Bytes(report_info)) = (field(1), field(3)) else {
                    panic!("malformed request")
                };
                assert_eq!(
                    report_info.len(),
                    16 + 512 + 432,
                    "not an sgx_qe_report_info_t"
                );
                vec![
                    (2, Bytes(quote(&Report::try_copy_from(report).unwrap()))),
                    (3, Bytes(report_info.clone())),
                ]
            }
            _ => panic!("unexpected request {kind}"),
        };
        [(1, Number(0))].into_iter().chain(fields).collect()
    }
}

fn decode(mut bytes: &[u8]) -> Vec<(u32, Field)> {
    let mut fields = Vec::new();
    while !bytes.is_empty() {
        let (number, wire_type) = encoding::decode_key(&mut bytes).unwrap();
        let value = encoding::decode_varint(&mut bytes).unwrap();
        fields.push(match wire_type {
            WireType::Varint => (number, Field::Number(value)),
            _ => (
                number,
                Field::Bytes(bytes.split_off(..value as usize).unwrap().to_vec()),
            ),
        });
    }
    fields
}

fn encode(fields: &[(u32, Field)]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for (number, field) in fields {
        match field {
            Field::Number(value) => encoding::uint64::encode(*number, value, &mut bytes),
            Field::Bytes(value) => encoding::bytes::encode(*number, value, &mut bytes),
        }
    }
    bytes
}
