//! Reading and writing at an offset, from many threads at once and without moving a file's cursor.

#[cfg(unix)]
pub use std::os::unix::fs::FileExt;

#[cfg(windows)]
pub use self::windows::FileExt;

#[cfg(windows)]
mod windows {
    use std::fs::File;
    use std::io::{self, ErrorKind, Seek, SeekFrom};
    use std::os::windows::fs::FileExt as _;

    /// The methods that the standard library has on Unix.
    pub trait FileExt {
        fn read_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<usize>;

        fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<usize>;

        fn read_exact_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<()> {
            let length = bytes.len();
            whole(length, ErrorKind::UnexpectedEof, |done| self.read_at(&mut bytes[done..], offset + done as u64))
        }

        fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
            whole(bytes.len(), ErrorKind::WriteZero, |done| self.write_at(&bytes[done..], offset + done as u64))
        }
    }

    impl FileExt for File {
        fn read_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<usize> {
            keeping_cursor(self, || self.seek_read(bytes, offset))
        }

        fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<usize> {
            keeping_cursor(self, || self.seek_write(bytes, offset))
        }
    }

    /// Windows moves the cursor, from which a decoder goes on. Threads that share a file can put back a wrong one, but
    /// they use offsets alone.
    fn keeping_cursor(mut file: &File, transfer: impl FnOnce() -> io::Result<usize>) -> io::Result<usize> {
        let cursor = file.stream_position()?;
        let count = transfer();
        file.seek(SeekFrom::Start(cursor))?;
        count
    }

    fn whole(
        length: usize,
        if_stuck: ErrorKind,
        mut transfer: impl FnMut(usize) -> io::Result<usize>,
    ) -> io::Result<()> {
        let mut done = 0;
        while done < length {
            match transfer(done)? {
                0 => return Err(if_stuck.into()),
                count => done += count,
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::{self, ErrorKind, Read};

    use super::FileExt;

    #[test]
    fn the_cursor_stays_and_the_end_is_an_error() -> io::Result<()> {
        let mut file = tempfile::tempfile()?;
        file.write_all_at(b"cdef", 2)?;
        file.write_all_at(b"ab", 0)?;
        let mut pair = [0; 2];
        file.read_exact(&mut pair)?;
        file.read_exact_at(&mut pair, 3)?;
        assert_eq!(&pair, b"de");
        assert_eq!(file.read_exact_at(&mut pair, 5).unwrap_err().kind(), ErrorKind::UnexpectedEof);
        assert_eq!(io::read_to_string(file)?, "cdef");
        Ok(())
    }
}
