//! Reads that Linux can answer from memory, and which so need no thread to wait on.

use std::fs::File;
use std::io::IoSliceMut;
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytes::Bytes;
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::io::{Errno, ReadWriteFlags, preadv2};

/// Set at the first refusal: on a file system such as NFS, even to open a file is to wait.
static UNSUPPORTED: AtomicBool = AtomicBool::new(false);

/// `None` for any failure, which the read that waits will then explain.
pub(crate) fn read(path: &Path, ranges: &[Range<u64>]) -> Option<Vec<Bytes>> {
    if UNSUPPORTED.load(Relaxed) {
        return None;
    }
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
    let file = openat2(CWD, path, flags, Mode::empty(), ResolveFlags::CACHED);
    let file = File::from(file.inspect_err(note_refusal).ok()?);
    let size = file.metadata().ok().filter(|it| it.is_file())?.len();
    let read = |range: &Range<u64>| {
        let length = (range.end.checked_sub(range.start)).filter(|_| range.end <= size)?;
        let mut buffer = vec![0; usize::try_from(length).ok()?];
        let parts = &mut [IoSliceMut::new(&mut buffer)];
        let count = preadv2(&file, parts, range.start, ReadWriteFlags::NOWAIT);
        (count.inspect_err(note_refusal).ok()? == buffer.len()).then(|| buffer.into())
    };
    ranges.iter().map(read).collect()
}

fn note_refusal(cause: &Errno) {
    if [Errno::NOSYS, Errno::OPNOTSUPP, Errno::INVAL, Errno::PERM].contains(cause) {
        UNSUPPORTED.store(true, Relaxed);
    }
}
