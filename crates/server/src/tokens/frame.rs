//! The wire format: big-endian fields after a 16-bit length.

use bytes::{Buf, BufMut, Bytes, TryGetError};
use tokio_util::codec::LengthDelimitedCodec;

/// Java's server takes 1024 bytes, but its client fills that much with values alone.
const MAX_FRAME_BYTES: usize = 1100;

const PING: u8 = 0;
const FLOW: u8 = 1;
const PARAM_FLOW: u8 = 2;

pub(super) fn codec() -> LengthDelimitedCodec {
    LengthDelimitedCodec::builder().length_field_type::<u16>().max_frame_length(MAX_FRAME_BYTES).new_codec()
}

/// What an answer repeats of its request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Header {
    xid: i32,
    kind: u8,
}

#[derive(Debug, PartialEq)]
pub(super) enum Request {
    Ping {
        namespace: String,
    },
    /// With `values`, it is for a param flow rule.
    Tokens {
        flow_id: u64,
        count: u32,
        values: Option<Vec<String>>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Answer {
    /// With a ping's count of clients, or the tokens that remain.
    Ok(u64),
    Blocked,
    NoRule,
    Failed,
    BadRequest,
}

#[derive(Debug, PartialEq)]
pub(super) struct Malformed;

impl From<TryGetError> for Malformed {
    fn from(_: TryGetError) -> Self {
        Self
    }
}

/// A frame without a header cannot be answered.
pub(super) fn read(mut frame: &[u8]) -> Result<(Header, Result<Request, Malformed>), Malformed> {
    let header = Header { xid: frame.try_get_i32()?, kind: frame.try_get_u8()? };
    Ok((header, request(header.kind, &mut frame)))
}

fn request(kind: u8, data: &mut &[u8]) -> Result<Request, Malformed> {
    if kind == PING {
        return Ok(Request::Ping { namespace: text(data)? });
    }
    let flow_id = positive(data.try_get_i64()?)?;
    let count = positive(data.try_get_i32()?.into())? as u32;
    let values = match kind {
        FLOW => None,
        PARAM_FLOW => Some((0..positive(data.try_get_i32()?.into())?).map(|_| value(data)).collect::<Result<_, _>>()?),
        _ => return Err(Malformed),
    };
    Ok(Request::Tokens { flow_id, count, values })
}

fn positive(number: i64) -> Result<u64, Malformed> {
    if number > 0 { Ok(number as u64) } else { Err(Malformed) }
}

/// A value is limited by its text, which is the one that Rust gives the same value.
fn value(data: &mut &[u8]) -> Result<String, Malformed> {
    Ok(match data.try_get_u8()? {
        0 => data.try_get_i32()?.to_string(),
        1 => data.try_get_i64()?.to_string(),
        2 => data.try_get_i8()?.to_string(),
        3 => data.try_get_f64()?.to_string(),
        4 => data.try_get_f32()?.to_string(),
        5 => data.try_get_i16()?.to_string(),
        6 => (data.try_get_u8()? != 0).to_string(),
        7 => text(data)?,
        _ => return Err(Malformed),
    })
}

/// A JVM with another default charset than UTF-8 sends other bytes. Escaping those keeps its values apart.
fn text(data: &mut &[u8]) -> Result<String, Malformed> {
    let length = data.try_get_u32()? as usize;
    let bytes = data.split_off(..length).ok_or(Malformed)?;
    Ok(str::from_utf8(bytes).map_or_else(|_| bytes.escape_ascii().to_string(), Into::into))
}

pub(super) fn write(Header { xid, kind }: Header, answer: Answer) -> Bytes {
    let (status, number) = match answer {
        Answer::Ok(number) => (0, number.try_into().unwrap_or(i32::MAX)),
        Answer::Blocked => (1, 0),
        Answer::NoRule => (3, 0),
        Answer::Failed => (-1, 0),
        Answer::BadRequest => (-4, 0),
    };
    let mut frame = Vec::with_capacity(14);
    frame.put_i32(xid);
    frame.put_u8(kind);
    frame.put_i8(status);
    match (kind, answer) {
        (PING, Answer::Ok(_)) => frame.put_i32(number),
        // The second number is a wait, which no answer has.
        (FLOW | PARAM_FLOW, _) => [number, 0].into_iter().for_each(|number| frame.put_i32(number)),
        _ => {}
    }
    frame.into()
}

#[cfg(test)]
mod tests {
    use bytes::BytesMut;
    use proptest::{collection::vec, prelude::*};
    use tokio_util::codec::Decoder;

    use super::*;

    /// A value's bytes and its text.
    fn tagged() -> impl Strategy<Value = (Vec<u8>, String)> {
        let with = |tag: u8, body: &[u8]| [&[tag], body].concat();
        prop_oneof![
            any::<i32>().prop_map(move |n| (with(0, &n.to_be_bytes()), n.to_string())),
            any::<i64>().prop_map(move |n| (with(1, &n.to_be_bytes()), n.to_string())),
            any::<i8>().prop_map(move |n| (with(2, &n.to_be_bytes()), n.to_string())),
            any::<f64>().prop_map(move |n| (with(3, &n.to_be_bytes()), n.to_string())),
            any::<f32>().prop_map(move |n| (with(4, &n.to_be_bytes()), n.to_string())),
            any::<i16>().prop_map(move |n| (with(5, &n.to_be_bytes()), n.to_string())),
            any::<bool>().prop_map(move |b| (with(6, &[b.into()]), b.to_string())),
            vec(any::<char>(), 0..8).prop_map(String::from_iter).prop_map(move |text| {
                ([&with(7, &(text.len() as u32).to_be_bytes()), text.as_bytes()].concat(), text)
            }),
        ]
    }

    fn param_frame(values: &[(Vec<u8>, String)]) -> Vec<u8> {
        let head = [0, 0, 0, 9, PARAM_FLOW, 0, 0, 0, 0, 0, 0, 0, 111, 0, 0, 0, 2, 0, 0, 0, values.len() as u8];
        head.into_iter().chain(values.iter().flat_map(|(bytes, _)| bytes.clone())).collect()
    }

    /// The frames of a stream that arrives `step` bytes at a time, up to the first that is too long.
    fn frames(stream: &[u8], step: usize) -> Vec<BytesMut> {
        let (mut codec, mut buffer, mut frames) = (codec(), BytesMut::new(), Vec::new());
        for chunk in stream.chunks(step) {
            buffer.extend(chunk);
            while let Some(frame) = codec.decode(&mut buffer).transpose() {
                let Ok(frame) = frame else { return frames };
                frames.push(frame);
            }
        }
        frames
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(5000))]

        #[test]
        fn a_whole_frame_is_read_and_any_part_of_one_is_malformed(values in vec(tagged(), 1..8)) {
            let (frame, texts) = (param_frame(&values), values.into_iter().map(|(_, text)| text).collect());
            prop_assert_eq!(read(&frame).unwrap().1, Ok(Request::Tokens { flow_id: 111, count: 2, values: Some(texts) }));
            for length in 0..frame.len() {
                prop_assert!(read(&frame[..length]).and_then(|(_, request)| request).is_err());
            }
        }

        #[test]
        fn a_damaged_stream_reads_the_same_however_it_arrives(
            requests in vec(vec(tagged(), 1..4), 1..4),
            damage in vec((any::<prop::sample::Index>(), any::<u8>()), 0..6),
            step in 1..40_usize,
        ) {
            let framed = |frame: Vec<u8>| [&(frame.len() as u16).to_be_bytes()[..], &frame].concat();
            let mut stream: Vec<_> = requests.iter().flat_map(|values| framed(param_frame(values))).collect();
            damage.into_iter().for_each(|(at, byte)| *at.get_mut(&mut stream) = byte);
            let found = frames(&stream, step);
            prop_assert_eq!(&found, &frames(&stream, stream.len()));
            for frame in found {
                if let Ok((header, request)) = read(&frame) {
                    prop_assert_eq!(&write(header, Answer::BadRequest)[..5], &frame[..5]);
                    if let Ok(Request::Tokens { values: Some(values), .. }) = request {
                        prop_assert!(values.len() < frame.len());
                    }
                }
            }
        }
    }
}
