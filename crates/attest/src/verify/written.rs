//! How a file writes an [`Approved`].

use std::fmt;

use serde::de::value::MapAccessDeserializer;
use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use super::{Approved, Measurement, Selector};

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Written {
    measurement: Option<Measurement>,
    signer: Option<Measurement>,
    product: Option<u16>,
    min_svn: Option<u16>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    debug: bool,
}

impl From<Approved> for Written {
    fn from(Approved { selector, debug }: Approved) -> Self {
        match selector {
            Selector::Measurement(measurement) => Self {
                measurement: Some(measurement),
                debug,
                ..Self::default()
            },
            Selector::Signer {
                signer,
                product,
                min_svn,
            } => Self {
                measurement: None,
                signer: Some(signer),
                product: Some(product),
                min_svn: Some(min_svn),
                debug,
            },
        }
    }
}

/// With `#[serde(try_from)]`, an error in any entry of a list would be given the line of the first.
impl<'de> Deserialize<'de> for Approved {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Entry)
    }
}

struct Entry;

impl<'de> Visitor<'de> for Entry {
    type Value = Approved;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a table with `measurement` or `signer`")
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Approved, A::Error> {
        let written = Written::deserialize(MapAccessDeserializer::new(map))?;
        let selector = match (
            written.measurement,
            written.signer,
            written.product,
            written.min_svn,
        ) {
            (Some(measurement), None, None, None) => Selector::Measurement(measurement),
            (None, Some(signer), Some(product), Some(min_svn)) => Selector::Signer {
                signer,
                product,
                min_svn,
            },
            _ => {
                return Err(Error::custom(
                    "give either `measurement`, or all of `signer`, `product` and `min_svn`",
                ));
            }
        };
        Ok(Approved {
            selector,
            debug: written.debug,
        })
    }
}
