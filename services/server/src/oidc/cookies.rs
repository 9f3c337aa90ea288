//! Cookies that only a holder of the keys can read or make. Any node with the keys takes them.

use axum::http::{HeaderMap, HeaderName, header};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use belay_encryption::Keys;
use belay_protocol::Millis;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// A `Set-Cookie` header.
pub(super) type SetCookie = (HeaderName, String);

/// When a browser sends a cookie.
#[derive(Clone, Copy, Debug)]
pub(super) enum SameSite {
    Strict,
    /// Also when another site leads to the console, as the provider does.
    Lax,
}

/// Seals and opens the console's cookies.
pub(super) struct Cookies {
    keys: Keys,
    is_https: bool,
    /// It is sealed in, so that another installation with the same keys takes none of them.
    console_url: String,
}

impl Cookies {
    pub fn new(keys: Keys, console_url: &str) -> Self {
        let is_https = console_url.starts_with("https:");
        Self { keys, is_https, console_url: console_url.to_owned() }
    }

    /// With this prefix, a browser lets no other host of the domain set the cookie.
    fn full_name(&self, name: &str) -> String {
        format!("{}belay-{name}", if self.is_https { "__Host-" } else { "" })
    }

    /// Makes the header that stores a value. With a lifetime of zero, it deletes the cookie.
    pub fn set(
        &self,
        name: &str,
        value: &impl Serialize,
        lifetime_ms: Millis,
        same_site: SameSite,
    ) -> SetCookie {
        let plain = serde_json::json!([self.console_url, name, value]).to_string();
        let sealed = BASE64_URL_SAFE_NO_PAD.encode(self.keys.seal(plain.into_bytes()));
        let secure = if self.is_https { "; Secure" } else { "" };
        let cookie = format!(
            "{}={sealed}; Max-Age={}; Path=/; HttpOnly; SameSite={same_site:?}{secure}",
            self.full_name(name),
            lifetime_ms / 1000
        );
        (header::SET_COOKIE, cookie)
    }

    /// Returns the value that was stored under this name, if the request has it unchanged.
    pub fn get<T: DeserializeOwned>(&self, headers: &HeaderMap, name: &str) -> Option<T> {
        let prefix = self.full_name(name) + "=";
        let lines = headers.get_all(header::COOKIE).iter();
        let pairs = lines.flat_map(|line| line.as_bytes().split(|byte| *byte == b';'));
        pairs.filter_map(|pair| pair.trim_ascii().strip_prefix(prefix.as_bytes())).find_map(
            |text| {
                let plain =
                    self.keys.open_sealed(&BASE64_URL_SAFE_NO_PAD.decode(text).ok()?).ok()?;
                let (url, sealed_as, value): (String, String, T) =
                    serde_json::from_slice(&plain).ok()?;
                (url == self.console_url && sealed_as == name).then_some(value)
            },
        )
    }
}
