//! What the process can say of itself, which differs between an enclave and plain Linux.

pub(crate) use self::current::{exhausted, exits, heap, may_show_detail};

#[cfg(target_env = "sgx")]
mod current {
    pub(crate) use enclave_query_runtime::{exits, heap, is_debug_image as may_show_detail};

    /// The size of the allocation that failed, if that is what this panic is.
    pub(crate) fn exhausted(payload: &(dyn std::any::Any + Send)) -> Option<usize> {
        payload
            .downcast_ref::<heap::Exhausted>()
            .map(|exhausted| exhausted.bytes)
    }
}

#[cfg(not(target_env = "sgx"))]
mod current {
    /// A plain process's heap grows, and nothing measures it.
    pub(crate) mod heap {
        /// What the default budget is derived from.
        pub(crate) fn size() -> usize {
            16 << 30
        }

        pub(crate) fn used() -> usize {
            0
        }

        pub(crate) fn peak() -> usize {
            0
        }

        pub(crate) fn reset_peak() {}
    }

    pub(crate) fn exits() -> u64 {
        0
    }

    pub(crate) fn exhausted(_: &(dyn std::any::Any + Send)) -> Option<usize> {
        None
    }

    pub(crate) fn may_show_detail() -> bool {
        true
    }
}
