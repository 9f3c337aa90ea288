//! Turns the user's settings into librdkafka properties, and reads the secrets that they name.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::oauth;
use crate::settings::{KafkaSettings, Secret, Setting};

/// Returns the librdkafka properties that the user's settings add to every client. Paths are
/// relative to the project's folder.
pub(crate) fn properties(
    settings: &KafkaSettings,
    project: &Path,
) -> Result<Vec<(String, String)>> {
    let mut properties = Vec::new();
    let mut set = |name: &str, value: &str| properties.push((name.to_owned(), value.to_owned()));
    set(
        "security.protocol",
        match (&settings.sasl, &settings.tls) {
            (None, None) => "plaintext",
            (None, Some(_)) => "ssl",
            (Some(_), None) => "sasl_plaintext",
            (Some(_), Some(_)) => "sasl_ssl",
        },
    );
    if let Some(tls) = &settings.tls {
        for (key, name, file) in [
            ("ca_file", "ssl.ca.location", &tls.ca_file),
            ("certificate_file", "ssl.certificate.location", &tls.certificate_file),
            ("key_file", "ssl.key.location", &tls.key_file),
        ] {
            let Some(path) = file.as_ref().map(|file| project.join(file)) else { continue };
            std::fs::File::open(&path).with_context(|| {
                format!("`{key}` under [kafka.tls] names {}, which cannot be read", path.display())
            })?;
            set(name, &path.to_string_lossy());
        }
        if let Some(password) = &tls.key_password {
            set("ssl.key.password", &read_secret("key_password", password, project)?);
        }
    }
    if let Some(sasl) = &settings.sasl {
        set("sasl.mechanism", sasl.mechanism.name());
        let password = read_secret("password", &sasl.password, project)?;
        if let Some(url) = &sasl.token_url {
            let extensions = sasl.extensions.iter().map(|(name, value)| format!("{name}={value}"));
            set(oauth::METHOD, "oidc");
            set(oauth::TOKEN_URL, url);
            set(oauth::CLIENT_ID, &sasl.username);
            set(oauth::CLIENT_SECRET, &password);
            set(oauth::EXTENSIONS, &extensions.collect::<Vec<_>>().join(","));
            sasl.scope.iter().for_each(|scope| set(oauth::SCOPE, scope));
        } else {
            set("sasl.username", &sasl.username);
            set("sasl.password", &password);
        }
    }
    for (name, setting) in settings.properties() {
        match setting {
            Setting::Plain(value) => set(&name, &value),
            Setting::Secret(secret) => set(&name, &read_secret(&name, &secret, project)?),
        }
    }
    Ok(properties)
}

/// Reads the secret of a setting from its variable or its file.
pub(crate) fn read_secret(key: &str, secret: &Secret, project: &Path) -> Result<String> {
    match secret {
        Secret::Env(name) => (std::env::var(name).ok().filter(|value| !value.is_empty()))
            .with_context(|| {
                format!("`{key}` in belay.toml comes from {name}, which is not set; set it")
            }),
        Secret::File(file) => {
            let text = std::fs::read_to_string(project.join(file)).with_context(|| {
                format!("`{key}` in belay.toml comes from {file}, which cannot be read")
            })?;
            // Editors may add a byte order mark and a final newline.
            let secret = text.trim_start_matches('\u{feff}').trim_end();
            ensure!(
                !secret.is_empty(),
                "`{key}` in belay.toml comes from {file}, which is empty; fill it"
            );
            Ok(secret.to_owned())
        }
    }
}
