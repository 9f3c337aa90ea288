//! The fields of `sparkplug_b.proto` that are used here, by their numbers in it.

use prost::Message;

const GOOD_QUALITY: u32 = 192;
pub(super) const BOOLEAN: u32 = 11;

#[derive(Message)]
pub(super) struct Payload {
    #[prost(uint64, optional, tag = "1")]
    pub timestamp_ms: Option<u64>,
    #[prost(message, repeated, tag = "2")]
    pub metrics: Vec<Metric>,
    #[prost(uint64, optional, tag = "3")]
    pub seq: Option<u64>,
}

#[derive(Message)]
pub(super) struct Metric {
    #[prost(string, optional, tag = "1")]
    pub name: Option<String>,
    #[prost(uint64, optional, tag = "2")]
    pub alias: Option<u64>,
    #[prost(uint64, optional, tag = "3")]
    pub timestamp_ms: Option<u64>,
    #[prost(uint32, optional, tag = "4")]
    pub datatype: Option<u32>,
    #[prost(bool, tag = "7")]
    is_null: bool,
    #[prost(message, optional, tag = "9")]
    properties: Option<Properties>,
    #[prost(uint32, optional, tag = "10")]
    int: Option<u32>,
    #[prost(uint64, optional, tag = "11")]
    long: Option<u64>,
    #[prost(float, optional, tag = "12")]
    float: Option<f32>,
    #[prost(double, optional, tag = "13")]
    double: Option<f64>,
    #[prost(bool, optional, tag = "14")]
    boolean: Option<bool>,
    #[prost(message, optional, tag = "18")]
    template: Option<Template>,
}

#[derive(Message)]
struct Template {
    #[prost(message, repeated, tag = "2")]
    metrics: Vec<Metric>,
    #[prost(bool, tag = "5")]
    is_definition: bool,
}

#[derive(Message)]
struct Properties {
    #[prost(string, repeated, tag = "1")]
    keys: Vec<String>,
    #[prost(message, repeated, tag = "2")]
    values: Vec<Property>,
}

#[derive(Message)]
struct Property {
    #[prost(uint32, optional, tag = "3")]
    int: Option<u32>,
    #[prost(string, optional, tag = "8")]
    text: Option<String>,
}

/// Encodes the NCMD that asks a node to send its births again.
pub(crate) fn rebirth_request(now_us: i64) -> Vec<u8> {
    let name = Some("Node Control/Rebirth".into());
    let timestamp_ms = Some(now_us as u64 / 1000);
    let datatype = Some(BOOLEAN);
    let boolean = Some(true);
    let metrics = vec![Metric { name, timestamp_ms, datatype, boolean, ..Metric::default() }];
    Payload { timestamp_ms, metrics, seq: None }.encode_to_vec()
}

impl Payload {
    /// The number of the MQTT session that a node's birth or death belongs to.
    pub fn bd_seq(&self) -> Option<u64> {
        self.metrics.iter().find(|metric| metric.name.as_deref() == Some("bdSeq"))?.whole()
    }
}

impl Metric {
    pub fn is_unnamed(&self) -> bool {
        self.name.as_ref().is_none_or(String::is_empty)
    }

    pub fn whole(&self) -> Option<u64> {
        self.long.or(self.int.map(u64::from))
    }

    fn property(&self, wanted: &str) -> Option<&Property> {
        let mut all = self.properties.iter().flat_map(|it| it.keys.iter().zip(&it.values));
        all.find(|(key, _)| *key == wanted).map(|(_, property)| property)
    }

    /// The specification defines no unit. `engUnit` is Ignition's property, which other nodes
    /// follow.
    pub fn unit(&self) -> Option<&str> {
        self.property("engUnit")?.text.as_deref()
    }

    pub fn members(&self) -> &[Metric] {
        self.template.as_ref().filter(|it| !it.is_definition).map_or(&[], |it| &it.metrics)
    }

    /// Signed numbers travel as unsigned ones of the same bits.
    pub fn value(&self, datatype: u32) -> Option<f64> {
        let whole = self.whole().map(|bits| match datatype {
            1 => f64::from(bits as i8),
            2 => f64::from(bits as i16),
            3 => f64::from(bits as i32),
            4 => bits as i64 as f64,
            _ => bits as f64,
        });
        // A float is converted through its decimal digits, so that 85.3 does not become
        // 85.30000305.
        let float = self.float.and_then(|float| float.to_string().parse().ok());
        let is_bad = self.property("Quality").is_some_and(|it| it.int != Some(GOOD_QUALITY));
        if self.is_null || is_bad {
            return Some(f64::NAN);
        }
        whole.or(float).or(self.double).or(self.boolean.map(f64::from))
    }
}
