//! The smallest image that can be measured and signed. It cannot run.

use std::path::Path;

use sgx_isa::{PageType, SecinfoFlags};
use sgxs::sgxs::{Meas, MeasECreate, SecinfoTruncated, SgxsWrite};

/// Writes an image of three pages: data, the start of an entry stub, and one thread. `variant`
/// changes its measurement.
pub fn write(path: &Path, variant: u8, debug: bool) {
    let mut data = [variant; 4096];
    data[48] = debug.into();
    // At 0x1000: `test byte [rip - 0xfd7], 0xff`, which is of the byte at 48.
    let code = [&[0xf6, 0x05][..], &(48 - 0x1007_i32).to_le_bytes(), &[0xff]].concat();
    let thread = [&[0; 32][..], &0x1000_u64.to_le_bytes()].concat();

    let mut image = Vec::new();
    image
        .write_meas(&Meas::ECreate(MeasECreate {
            ssaframesize: 1,
            size: 1 << 14,
        }))
        .unwrap();
    let regular = SecinfoFlags::from(PageType::Reg) | SecinfoFlags::R;
    let pages = [
        (&data[..], regular),
        (&code, regular | SecinfoFlags::X),
        (&thread, PageType::Tcs.into()),
    ];
    for (offset, (mut contents, flags)) in (0..).step_by(4096).zip(pages) {
        image
            .write_page(Some(&mut contents), offset, SecinfoTruncated { flags })
            .unwrap();
    }
    std::fs::write(path, image).unwrap();
}
