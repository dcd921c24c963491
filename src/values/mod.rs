//! The values of flags: how each kind is parsed, and how it is shown again.

mod amount;
mod position;

use std::ops::RangeInclusive;

pub use amount::{duration, positive, rate, show_duration, show_rate, show_size, size};
pub use position::{end, moment, show_time, start};

/// The error is shown after the flag and the value.
pub type Parsed<T> = Result<T, String>;

/// A limit that `none` lifts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limit<T>(pub Option<T>);

/// Extends a parser to take `none`.
pub fn or_none<T>(parse: fn(&str) -> Parsed<T>) -> impl Fn(&str) -> Parsed<Limit<T>> + Clone {
    move |text| match text {
        "none" => Ok(Limit(None)),
        _ => parse(text).map(|value| Limit(Some(value))).map_err(|error| format!("{error}; or none")),
    }
}

/// A whole number from 1.
pub fn count(text: &str) -> Parsed<u32> {
    text.parse().ok().filter(|&count| count > 0).ok_or_else(|| "expected a whole number from 1".into())
}

/// `HOST:PORT`, with an IPv6 address in brackets.
pub fn address(text: &str) -> Parsed<String> {
    let text = text.trim();
    let plain = |host: &str| host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
    let named = text
        .rsplit_once(':')
        .is_some_and(|(host, port)| !host.is_empty() && plain(host) && port.parse::<u16>().is_ok());
    if named || text.parse::<std::net::SocketAddr>().is_ok() {
        return Ok(text.into());
    }
    Err("expected HOST:PORT, such as 127.0.0.1:7400 or [::1]:7400".into())
}

/// `key:value`. As in HTTP, spaces before the value are not part of it.
pub fn header(text: &str) -> Parsed<(String, String)> {
    match text.split_once(':') {
        Some((key, value)) if !key.is_empty() => Ok((key.into(), value.trim_start_matches(' ').into())),
        _ => Err("expected key:value".into()),
    }
}

/// An event's number, or a range of them such as `5-9`.
pub fn seqs(text: &str) -> Parsed<RangeInclusive<u64>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.parse(), last.parse()) {
        (Ok(first), Ok(last)) if 0 < first && first <= last && last < u64::MAX => Ok(first..=last),
        _ => Err("expected an event's number, from 1, or a rising range such as 5-9".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_has_a_host_and_a_port() {
        for good in ["127.0.0.1:7400", "[::1]:1", "repo-a.example:0"] {
            assert_eq!(address(good).unwrap(), good);
        }
        for bad in ["", "host", ":1", "host:", "host:65536", "::1:7400", "http://host:1", "a b:1"] {
            assert!(address(bad).is_err(), "{bad:?}");
        }
    }

    #[test]
    fn a_header_splits_at_its_first_colon() {
        assert_eq!(header("url: http://x").unwrap(), ("url".into(), "http://x".into()));
        assert_eq!(header("empty:").unwrap(), ("empty".into(), String::new()));
        assert!(header(":x").is_err() && header("x").is_err());
    }

    #[test]
    fn ranges_include_both_ends() {
        assert_eq!(seqs("7").unwrap(), 7..=7);
        assert_eq!(seqs("5-9").unwrap(), 5..=9);
        for bad in ["0", "9-5", "-1", "1-", "x", "18446744073709551615"] {
            assert!(seqs(bad).is_err(), "{bad:?}");
        }
    }

    #[test]
    fn none_lifts_a_limit() {
        assert_eq!(or_none(size)("none").unwrap(), Limit(None));
        assert_eq!(or_none(size)("1KB").unwrap(), Limit(Some(1000)));
    }
}
