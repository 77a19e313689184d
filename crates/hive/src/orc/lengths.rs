//! The library allocates for a list's items as soon as it has read their number. A damaged number
//! would end the process, so the numbers are first read on their own, as a column of integers.

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use bytes::Bytes;
use grebe_base::Result;
use orc_rust::proto::{ColumnEncoding, Stream, StripeFooter, StripeInformation};
use orc_rust::proto::{stream, r#type::Kind};

use super::stripe::decoder;
use super::tail::{Tail, struct_of};
use crate::file::Source;

const RUN: usize = 1024;
/// For a run of lists. As signed integers, their lengths come out at about half their value.
const MAX_ITEMS: u64 = 1 << 25;

pub(super) fn check_lengths(
    source: &Source,
    tail: &Tail,
    encoding: &ColumnEncoding,
    lengths: &Bytes,
) -> Result<()> {
    // How many there are is not known. Zero bytes decode as zeros, and fill up the last run.
    let padded = [&lengths[..], &tail.frame(vec![0; 2 * RUN])].concat();
    let mut file = struct_of(&[Kind::Long]);
    file.stripes.push(StripeInformation {
        number_of_rows: Some(u64::from(u32::MAX)),
        ..StripeInformation::default()
    });
    let footer = StripeFooter {
        streams: vec![Stream {
            kind: Some(stream::Kind::Data as i32),
            column: Some(1),
            length: None,
        }],
        columns: vec![encoding.clone(); 2],
        ..StripeFooter::default()
    };
    let metadata = tail.metadata_with(source, file)?;
    let info = &metadata.stripe_metadatas()[0];
    let runs = decoder(
        source,
        tail,
        &metadata,
        info,
        &footer,
        vec![padded.into()],
        RUN,
    )?;
    source.decode(|| {
        for run in runs.map_while(Result::ok) {
            let lengths = run.column(0).as_primitive::<Int64Type>().values().iter();
            if lengths.fold(0, |sum: u64, it| sum.saturating_add(it.unsigned_abs())) > MAX_ITEMS {
                return Err("its lists or maps have more items than can be");
            }
        }
        Ok(())
    })
}
