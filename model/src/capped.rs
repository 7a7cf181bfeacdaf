use std::{
    cell::Cell,
    io::{self, Read, Seek, SeekFrom},
};

/// What the headers of one member of a tar file may take.
pub const TAR_HEADERS: u64 = 1 << 20;

/// A reader that fails once it has given as much as `left` allows, which its owner may set anew.
///
/// The tar crate reads a long name whole, at whatever length its header claims.
pub struct Capped<'a, R> {
    pub inner: R,
    pub left: &'a Cell<u64>,
}

impl<R: Read> Read for Capped<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.left.get() == 0 {
            return Err(io::Error::other("a member's name or attributes are over the limit of 1 MiB"));
        }
        let count = self.inner.by_ref().take(self.left.get()).read(buffer)?;
        self.left.set(self.left.get() - count as u64);
        Ok(count)
    }
}

impl<R: Seek> Seek for Capped<'_, R> {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.inner.seek(position)
    }
}
