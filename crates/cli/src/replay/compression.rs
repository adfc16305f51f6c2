//! Unpacks gzip, which is known by its first bytes and not by a file's name.

use std::io::{self, Cursor, ErrorKind, Read};

use flate2::read::MultiGzDecoder;

const GZIP: &[u8] = b"\x1f\x8b";
/// The first bytes of what is not read, with its name and a command that unpacks it.
const OTHERS: [(&[u8], &str, &str); 4] = [
    (b"\x28\xb5\x2f\xfd", "zstd", "zstdcat"),
    (b"\xfd7zX", "xz", "xzcat"),
    (b"BZh", "bzip2", "bzcat"),
    (b"PK\x03\x04", "zip", "unzip -p"),
];

/// The bytes of `source`, unpacked if need be. Gzip data that is cut short ends in [`ErrorKind::UnexpectedEof`].
pub(super) fn unpacked(mut source: impl Read + 'static) -> io::Result<Box<dyn Read>> {
    let mut start = Vec::new();
    source.by_ref().take(4).read_to_end(&mut start)?;
    if let Some((_, name, command)) = OTHERS.iter().find(|(magic, ..)| start.starts_with(magic)) {
        return Err(io::Error::other(format!("{name} is not read, only gzip; pipe it through `{command}`")));
    }
    let is_gzip = start.starts_with(GZIP);
    let source = Cursor::new(start).chain(source);
    Ok(if is_gzip { Box::new(Gzip(MultiGzDecoder::new(source))) } else { Box::new(source) })
}

/// Says that an error is about gzip, which the decoder's own words do not always do.
struct Gzip<R>(MultiGzDecoder<R>);

impl<R: Read> Read for Gzip<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof => io::Error::new(error.kind(), "the gzip data is cut short"),
            ErrorKind::InvalidInput | ErrorKind::InvalidData => {
                io::Error::new(error.kind(), format!("the gzip data is damaged ({error})"))
            }
            _ => error,
        })
    }
}
