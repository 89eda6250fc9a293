//! The reply of `lua/grant.lua`.

use std::sync::Arc;

use crate::store::grant::{Books, Entry};

/// The time, when the books were opened or -1, the calls granted, and each class's entries.
pub(super) type Reply = (u64, i64, Vec<u64>, Vec<(Vec<u8>, Vec<u8>)>);

/// Whatever is garbled is passed over, as the script passes over it.
pub(super) fn read((now, opened, granted, fields): Reply) -> Books {
    let entries = fields.iter().filter_map(|(field, bytes)| read_class(field, bytes)).flatten();
    Books::new(now, opened.try_into().ok(), granted, entries.collect())
}

fn read_class(field: &[u8], bytes: &[u8]) -> Option<impl Iterator<Item = Entry>> {
    let (pool, class) = std::str::from_utf8(field).ok()?.split_once('/')?;
    let (pool, class) = (Arc::<str>::from(pool), class.parse().ok()?);
    let (pairs, _) = bytes.as_chunks::<8>().0.as_chunks::<2>();
    Some(pairs.iter().filter_map(move |[until, amount]| {
        Some(Entry::new(Arc::clone(&pool), class, number(*until)?, number(*amount)?))
    }))
}

fn number(bytes: [u8; 8]) -> Option<u64> {
    const MAX_EXACT: f64 = (1_u64 << 53) as f64;
    let number = f64::from_le_bytes(bytes);
    (1.0..MAX_EXACT).contains(&number).then_some(number as u64)
}
