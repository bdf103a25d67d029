//! The decoders for the compression formats that `docker load` accepts.

use std::io::{self, BufRead, Read};

use cudascout_core::formats::container::Compression;
use ruzstd::decoding::{
    BlockDecodingStrategy, FrameDecoder,
    errors::{FrameDecoderError, ReadFrameHeaderError},
};

/// Creates the decoder for all concatenated streams in `reader`.
pub fn create_decoder<'a>(
    compression: Compression,
    reader: impl BufRead + 'a,
) -> Box<dyn Read + 'a> {
    match compression {
        Compression::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(reader)),
        Compression::Zstd => Box::new(ZstdDecoder { reader, frame: FrameDecoder::new() }),
        Compression::Xz => Box::new(lzma_rust2::XzReader::new(reader, true)),
        Compression::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(reader)),
    }
}

/// Decodes a sequence of frames, such as a `zstd:chunked` layer. `ruzstd` decodes one.
struct ZstdDecoder<Reader> {
    reader: Reader,
    frame: FrameDecoder,
}

impl<Reader: BufRead> Read for ZstdDecoder<Reader> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.frame.can_collect() == 0 {
            if !self.frame.is_finished() {
                (self.frame.decode_blocks(&mut self.reader, BlockDecodingStrategy::UptoBlocks(1)))
                    .map_err(io::Error::other)?;
                continue;
            }
            let checksum = self.frame.get_checksum_from_data();
            if checksum.is_some() && checksum != self.frame.get_calculated_checksum() {
                return Err(io::Error::other("the zstd checksum does not match"));
            } else if self.reader.fill_buf()?.is_empty() {
                return Ok(0);
            }
            match self.frame.reset(&mut self.reader) {
                Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame {
                    length,
                    ..
                })) => {
                    io::copy(&mut self.reader.by_ref().take(length.into()), &mut io::sink())?;
                }
                result => result.map_err(io::Error::other)?,
            }
        }
        self.frame.read(buffer)
    }
}
