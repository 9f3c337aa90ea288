//! The `[sandbox]` table of `belay.toml`.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU16;

use belay_spec::units::{Duration, Size};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The `timeout` in the contracts of the tools that run commands is above this.
const LONGEST_WALL_TIME_MS: i64 = 3_600_000;

/// What each call of `execute_shell` or `execute_python_code` may use, with all that it starts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Sandbox {
    /// The most memory that all the processes may use together.
    pub memory: Size,
    /// The most CPU time that all the processes may use together.
    pub cpu_time: Duration,
    /// How long a command may run, which is at most 1h.
    pub wall_time: Duration,
    /// The most processes and threads that may exist at one time.
    pub processes: NonZeroU16,
    /// The largest size of any one file.
    pub file_size: Size,
    /// The space for the workspace and temporary files. It is held in memory, on top of `memory`.
    pub disk: Size,
    /// How much is kept of each output stream, and the most that a file tool returns at once.
    pub output: Size,
    /// Each HOST:PORT that may be reached, over TCP.
    pub network: Vec<Endpoint>,
    /// Files and folders to show beside the system's, such as toolchains.
    pub read_only: Vec<String>,
    /// Variables to set. The model can read them.
    pub env: BTreeMap<String, String>,
}

impl Default for Sandbox {
    fn default() -> Self {
        Self {
            memory: Size { bytes: 1 << 30 },
            cpu_time: Duration { ms: 60_000 },
            wall_time: Duration { ms: 120_000 },
            processes: NonZeroU16::MIN.saturating_add(255),
            file_size: Size { bytes: 256 << 20 },
            disk: Size { bytes: 1 << 30 },
            output: Size { bytes: 32 << 10 },
            network: Vec::new(),
            read_only: Vec::new(),
            env: BTreeMap::new(),
        }
    }
}

impl Sandbox {
    /// Returns each invalid setting's key, with the cause and the fix.
    pub fn faults(&self) -> Vec<(&'static str, String, &'static str)> {
        let mut faults = Vec::new();
        let mut require = |holds: bool, key, cause: &str, fix| {
            if !holds {
                faults.push((key, format!("`{key}` {cause}"), fix));
            }
        };
        for (key, time) in [("cpu_time", self.cpu_time), ("wall_time", self.wall_time)] {
            require(time.ms > 0, key, "would end every command", "give a time above zero");
        }
        let is_timely = self.wall_time.ms <= LONGEST_WALL_TIME_MS;
        require(is_timely, "wall_time", "is too long", "make it 1h or less");
        let is_fit = (1 << 10..=1 << 20).contains(&self.output.bytes);
        require(is_fit, "output", "is out of range", "make it from 1KB to 1MB");
        require(self.disk.bytes >= 1 << 20, "disk", "is too small", "make it 1MB or more");
        require(self.network.len() <= 100, "network", "is too long", "list 100 or fewer");
        for path in &self.read_only {
            let is_path = !path.is_empty() && !path.contains('\0');
            require(is_path, "read_only", &format!("holds {path:?}"), "give a file or a folder");
        }
        for (name, value) in &self.env {
            let is_sound = !name.is_empty() && !name.contains(['=', '\0']) && !value.contains('\0');
            require(is_sound, "env", &format!("cannot set {name:?}"), r#"write NAME = "value""#);
        }
        faults
    }
}

/// A name or an address, and a port, such as pypi.org:443.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Value", into = "String")]
#[schemars(with = "String")]
pub struct Endpoint {
    /// The host name in lower case, or the address without brackets.
    pub host: String,
    pub port: u16,
}

impl Endpoint {
    fn parse(text: &str) -> Option<Self> {
        let is_one_host = |ip: IpAddr| !ip.is_unspecified() && !ip.is_multicast();
        let (host, port) = match text.parse::<SocketAddr>() {
            Ok(address) => {
                let ip = Some(address.ip().to_canonical()).filter(|ip| is_one_host(*ip))?;
                (ip.to_string(), address.port())
            }
            Err(_) => {
                let (name, port) = text.rsplit_once(':')?;
                let is_label = |label: &str| {
                    !label.is_empty()
                        && label.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b))
                };
                let is_name = name.split('.').all(is_label)
                    && name.contains(|c: char| c.is_ascii_alphabetic());
                (is_name.then(|| name.to_ascii_lowercase())?, port.parse().ok()?)
            }
        };
        (port != 0).then_some(Self { host, port })
    }
}

impl TryFrom<Value> for Endpoint {
    type Error = String;

    fn try_from(written: Value) -> Result<Self, String> {
        written.as_str().and_then(|text| Self::parse(text.trim())).ok_or_else(|| {
            format!("{written} is not one host and port, such as pypi.org:443 or [::1]:8080")
        })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

impl From<Endpoint> for String {
    fn from(endpoint: Endpoint) -> Self {
        endpoint.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endpoint_is_one_host_and_one_port() {
        for (text, read) in [
            ("Example.org:443", Some("example.org:443")),
            ("127.0.0.1:80", Some("127.0.0.1:80")),
            ("[::1]:80", Some("[::1]:80")),
            ("example.org", None),
            ("example.org:0", None),
            ("*.example.org:443", None),
            ("https://example.org:443", None),
            ("0.0.0.0:80", None),
            ("127.1:80", None),
            ("a\nb:80", None),
        ] {
            assert_eq!(Endpoint::parse(text).map(String::from).as_deref(), read, "{text}");
        }
    }

    #[test]
    fn limits_that_cannot_work_are_faults() {
        assert_eq!(Sandbox::default().faults(), []);
        let written = "cpu_time = '0s'\nwall_time = '2h'\noutput = '1GB'\nenv = {'A=B' = ''}";
        let faults = toml::from_str::<Sandbox>(written).unwrap().faults();
        let keys: Vec<_> = faults.iter().map(|fault| fault.0).collect();
        assert_eq!(keys, ["cpu_time", "wall_time", "output", "env"]);
    }
}
