use std::collections::BTreeSet;

use enclave_query_dataset::{Envelope, Name};

use crate::{Change, Error, Operation, Owner, Result, master_key_id};

/// A table whose envelopes a rotation changed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rewrapped {
    /// The table.
    pub table: Name,
    /// How many of its keys were wrapped again.
    pub keys: usize,
}

impl Owner {
    /// Wraps under the current master key each data key that a retired one wraps, as a new version
    /// of its table. Stored files do not change. Each table is a commit of its own, so a second
    /// call finishes what a crash cut short. It passes over tables whose records are damaged.
    pub fn rewrap(&self) -> Result<Vec<Rewrapped>> {
        let keys = self.keyring().keys()?;
        let retired: BTreeSet<_> = keys
            .into_iter()
            .filter(|key| key.retired)
            .map(|key| key.id)
            .collect();
        let wrapper = self.keyring().wrapper(None)?;
        let mut rewrapped = Vec::new();
        for name in self.catalog().intact()?.0 {
            let mut keys = 0;
            self.catalog().commit(&name, |table| {
                let Some(mut change) = Change::keeping(table, Operation::Rotate) else {
                    return Ok(None);
                };
                for file in &mut change.files {
                    let columns = file
                        .envelopes
                        .columns
                        .values_mut()
                        .map(|envelope| (envelope, false));
                    for (envelope, is_footer_key) in
                        columns.chain([(&mut file.envelopes.footer, true)])
                    {
                        if let Envelope::Pkmt1(material) = envelope
                            && retired.contains(&master_key_id(material)?)
                        {
                            *envelope =
                                wrapper.wrap(&self.keyring().data_key(envelope)?, is_footer_key)?;
                            keys += 1;
                        }
                    }
                }
                Ok::<_, Error>((keys > 0).then_some(change))
            })?;
            if keys > 0 {
                rewrapped.push(Rewrapped { table: name, keys });
            }
        }
        Ok(rewrapped)
    }
}
