//! Reads `belay.toml`.

use belay_authoring::check::{Diagnostic, SourceFile};
use belay_kafka::settings::SECRET_ENDINGS;
use belay_spec::suggest::{Advice, InvalidSetting, choose_among, explain};
use belay_spec::{Catalog, check_name};

use super::{AlertKind, Settings};

/// Adds the file's mistakes to `found`. A file that cannot be parsed gives the defaults.
pub fn read(file: &SourceFile, found: &mut Vec<Diagnostic>) -> Settings {
    let mut report = |offset: usize, cause: String, fix: String| {
        let mut mistake = mistake_at(file, offset, cause, fix);
        // The line may hold the very secret that should not be there.
        if mistake.cause.contains("secret")
            || SECRET_ENDINGS.iter().any(|end| mistake.snippet.contains(end))
        {
            mistake.snippet.clear();
        }
        found.push(mistake);
    };
    let settings: Settings = toml::from_str(&file.text).unwrap_or_else(|error| {
        let Advice { cause, fix } = explain(error.message());
        report(error.span().map_or(0, |span| span.start), cause, fix);
        Settings::default()
    });
    if let Err(cause) = check_name(&settings.kafka.namespace) {
        report(file.text.find("namespace").unwrap_or(0), cause.to_string(), "rename it".to_owned());
    }
    for InvalidSetting { key, cause, fix } in settings.kafka.errors() {
        report(
            file.text.find(&key).or(file.text.find("kafka")).unwrap_or(0),
            cause,
            fix.to_owned(),
        );
    }
    for InvalidSetting { key, cause, fix } in
        settings.schema_registry.iter().flat_map(|it| it.errors())
    {
        let table = file.text.find("schema_registry").unwrap_or(0);
        report(table + file.text[table..].find(&key).unwrap_or(0), cause, fix.to_owned());
    }
    for InvalidSetting { key, cause, fix } in settings.oidc.iter().flat_map(|it| it.errors()) {
        report(offset_in_oidc(file, &key), cause, fix.to_owned());
    }
    for (key, cause, fix) in settings.sandbox.faults() {
        let table = file.text.find("sandbox").unwrap_or(0);
        report(table + file.text[table..].find(key).unwrap_or(0), cause, fix.to_owned());
    }
    for (key, cause, fix) in settings.storage.faults() {
        let table = file.text.find("storage").unwrap_or(0);
        report(table + file.text[table..].find(key).unwrap_or(0), cause.to_owned(), fix.to_owned());
    }
    for (name, model) in &settings.models {
        let at = file.text.find(&format!("models.{name}")).or(file.text.find(name)).unwrap_or(0);
        let misnamed =
            check_name(name).err().map(|cause| ("cannot be so named".into(), cause.to_string()));
        for (cause, fix) in model.faults(&settings.models).into_iter().chain(misnamed) {
            report(at, format!("model `{name}` {cause}"), fix);
        }
    }
    for (name, channel) in &settings.alerts {
        let mut fault = |cause: &str, fix: &str| {
            let at =
                file.text.find(&format!("alerts.{name}")).or(file.text.find(name)).unwrap_or(0);
            report(at, format!("alert channel `{name}` {cause}"), fix.to_owned());
        };
        if check_name(name).is_err() {
            fault("cannot be so named", "use ASCII letters, digits, `_` and `-`");
        }
        if channel.url.is_some() == channel.url_env.is_some() {
            fault("needs one address", "give either `url` or `url_env`");
        }
        if channel.secret_env.is_some() && channel.kind != AlertKind::Dingtalk {
            fault("is of a kind that is not signed", "remove `secret_env`");
        }
    }
    settings
}

/// Finds the roles that are limited to a workflow which the project does not have.
pub fn find_unknown_workflows(
    file: &SourceFile,
    settings: &Settings,
    catalog: &Catalog,
) -> Vec<Diagnostic> {
    let roles = settings.oidc.iter().flat_map(|oidc| &oidc.roles);
    let named = roles.flat_map(|role| role.workflows.iter().flatten());
    // Commands that only read runs check the settings without any workflow.
    let unknown =
        named.filter(|name| !catalog.plans.is_empty() && !catalog.plans.contains_key(*name));
    let mistakes = unknown.map(|name| {
        let cause = format!("a role is limited to `{name}`, and there is no such workflow");
        let fix = choose_among(name, catalog.plans.keys().map(String::as_str));
        mistake_at(file, offset_in_oidc(file, name), cause, fix)
    });
    mistakes.collect()
}

fn offset_in_oidc(file: &SourceFile, text: &str) -> usize {
    let table = file.text.find("oidc").unwrap_or(0);
    table + file.text[table..].find(text).unwrap_or(0)
}

fn mistake_at(file: &SourceFile, offset: usize, cause: String, fix: String) -> Diagnostic {
    let before = file.text.get(..offset).unwrap_or("");
    let column = before.rsplit('\n').next().unwrap_or("").chars().count() + 1;
    Diagnostic::new(file, (before.matches('\n').count() + 1, column), cause, fix)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistake_is_reported_with_its_line() {
        let text = "[kafka]\n\npartitons = 2\n".into();
        let mut found = Vec::new();
        read(&SourceFile { path: "belay.toml".into(), text }, &mut found);
        let found = found[0].to_string();
        assert!(found.starts_with("belay.toml:3: unknown key"), "{found}");
        assert!(found.contains("`partitions`?"), "{found}");
    }
}
