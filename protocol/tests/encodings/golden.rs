//! Every message against its recorded bytes. `UPDATE_GOLDENFILES=1` records them again.
//!
//! A line may gain a JSON field, and lines may be added. Any other change needs a new version.

use std::fmt::Debug;
use std::path::Path;

use bytes::Bytes;
use restante_protocol::codec;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::samples;

/// The variant's name, and the bytes with printable ASCII left as it is.
fn line<T: Debug + Serialize>(message: &T) -> String {
    let variant: String = format!("{message:?}").chars().take_while(char::is_ascii_alphabetic).collect();
    let show = |byte: u8| match byte {
        b'!'..=b'~' if byte != b'\\' => char::from(byte).to_string(),
        _ => format!("\\{byte:02x}"),
    };
    format!("{variant} {}\n", codec::encode(message).into_iter().map(show).collect::<String>())
}

fn check<T: Debug + PartialEq + Serialize + DeserializeOwned>(file: &str, messages: &[T]) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/encodings").join(file);
    let actual: String = messages.iter().map(line).collect();
    if std::env::var_os("UPDATE_GOLDENFILES").is_some() {
        std::fs::write(&path, &actual).unwrap();
    }
    let recorded = std::fs::read_to_string(&path).unwrap();
    actual.lines().zip(recorded.lines()).for_each(|(actual, recorded)| assert_eq!(actual, recorded));
    assert_eq!(actual.lines().count(), recorded.lines().count());

    for message in messages {
        assert_eq!(codec::decode::<T>(&Bytes::from(codec::encode(message))).unwrap(), *message);
    }
    // The first byte is the variant, so a new one without a sample shows here.
    let tags: Vec<u8> = messages.iter().map(|message| codec::encode(message)[0]).collect();
    let count = tags.iter().max().unwrap() + 1;
    assert!((0..count).all(|tag| tags.contains(&tag)));
    let error = codec::decode::<T>(&Bytes::from(vec![count])).unwrap_err().to_string();
    assert!(error.contains(&format!("variant index 0 <= i < {count}")), "{error}");
}

#[test]
fn requests_keep_their_bytes() {
    check("requests.txt", &samples::requests());
}

#[test]
fn responses_keep_their_bytes() {
    check("responses.txt", &samples::responses());
}

#[test]
fn reports_can_gain_and_lack_fields() {
    let info: restante_protocol::TopicInfo =
        serde_json::from_str(r#"{"last_seq":7,"from_the_future":[1]}"#).unwrap();
    assert_eq!((info.last_seq, info.settings), (7, Default::default()));
}
