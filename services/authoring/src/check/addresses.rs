//! Checks the addresses and the names of variables in a contract's `run`, which may hide secrets.

use belay_spec::expr::pointer_token;
use belay_spec::plan::SpecError;
use indexmap::IndexMap;

/// Checks a URL without ever quoting it, since it may hold a secret.
pub(super) fn address_error(url: &str, at: &str) -> Option<SpecError> {
    if url.contains("${") {
        let fix = "write the address out, and pass what varies in the input";
        return Some(SpecError::new(at, unfilled("an address"), fix));
    }
    let is_web = ["http://", "https://"].iter().any(|scheme| url.starts_with(scheme));
    let fix = "start it with http:// or https://";
    (!is_web).then(|| SpecError::new(at, "`url` is not a web address", fix))
}

pub(super) fn unfilled(place: &str) -> String {
    format!("`${{…}}` is not filled in within {place}, and would be sent as it stands")
}

pub(super) fn check_header_variables(
    headers: &IndexMap<String, String>,
    at: &str,
    errors: &mut Vec<SpecError>,
) {
    for (header, name) in headers {
        errors.extend(variable_error(name, format!("{at}/headers_env/{}", pointer_token(header))));
    }
}

/// Checks a variable's name without ever quoting it, since a wrong name is often the secret itself.
pub(super) fn variable_error(name: &str, at: String) -> Option<SpecError> {
    let fix = "list the name alone, and set the variable where Belay runs";
    name.contains(['=', '$', ' '])
        .then(|| SpecError::new(at, "this is not a name of a variable", fix))
}
