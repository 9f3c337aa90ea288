//! Finds errors in a contract's `run.http`. No message quotes an address or a header's value.

use belay_spec::expr::pointer_token;
use belay_spec::plan::{HttpTemplate, SpecError};
use belay_spec::suggest::typo_of;
use belay_spec::{Contract, HttpAuth, HttpRunner};

use super::addresses::{address_error, check_header_variables, variable_error};
use super::compatibility::mismatches;
use super::infer::TypeEnv;
use super::shape::{Shape, Types};

const METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];

pub(super) fn check(http: &HttpRunner, contract: &Contract, errors: &mut Vec<SpecError>) {
    let known_errors = errors.len();
    let compiled = HttpTemplate::compile(http, errors);
    if errors.len() == known_errors {
        errors.extend(address_error(&compiled.fixed_url(), "/run/http/url"));
    }
    errors.extend(method_error(&compiled.method));
    check_names(http, errors);
    check_header_variables(&http.headers_env, "/run/http", errors);
    http.auth.iter().for_each(|auth| check_login(auth, http, errors));
    check_expressions(&compiled, contract, errors);
}

fn method_error(method: &str) -> Option<SpecError> {
    let capitals = method.to_uppercase();
    let is_a_name = !method.is_empty()
        && method.chars().all(|letter| letter.is_ascii_alphabetic() || letter == '-');
    let fix = match typo_of(&capitals, METHODS) {
        Some(meant) => format!("did you mean {meant}?"),
        None if !is_a_name || capitals == "CONNECT" => format!("use one of {}", METHODS.join(", ")),
        None if capitals != method => format!("write it as {capitals}"),
        None => return None,
    };
    Some(SpecError::new("/run/http/method", format!("`{method}` is not a method"), fix))
}

fn check_names(http: &HttpRunner, errors: &mut Vec<SpecError>) {
    let is_token =
        |letter: char| letter.is_ascii_alphanumeric() || "!#$%&'*+-.^_`|~".contains(letter);
    for name in http.headers.keys().filter(|name| name.is_empty() || !name.chars().all(is_token)) {
        let at = format!("/run/http/headers/{}", pointer_token(name));
        let fix = "write the name out, in letters, digits and hyphens";
        errors.push(SpecError::new(at, "this is not the name of a header", fix));
    }
    for name in http.query.keys().filter(|name| name.contains("${")) {
        let at = format!("/run/http/query/{}", pointer_token(name));
        errors.push(SpecError::new(at, "a parameter's name holds no expression", "write it out"));
    }
}

fn check_login(auth: &HttpAuth, http: &HttpRunner, errors: &mut Vec<SpecError>) {
    const AT: &str = "/run/http/auth";
    let mut require_one = |at: &str, given: [bool; 2], keys: &str| {
        if given[0] == given[1] {
            let fix = format!("give exactly one of {keys}");
            errors.push(SpecError::new(format!("{AT}{at}"), "it is not clear who logs in", fix));
        }
    };
    require_one("", [auth.basic.is_some(), auth.oauth.is_some()], "`basic` and `oauth`");
    if let Some(basic) = &auth.basic {
        let given = [basic.username.is_some(), basic.username_env.is_some()];
        require_one("/basic", given, "`username` and `username_env`");
    }
    if let Some(oauth) = &auth.oauth {
        let given = [oauth.client_id.is_some(), oauth.client_id_env.is_some()];
        require_one("/oauth", given, "`client_id` and `client_id_env`");
        errors.extend(address_error(&oauth.token_url, &format!("{AT}/oauth/token_url")));
    }
    let variables = auth.variables();
    errors.extend(variables.filter_map(|(at, name)| variable_error(name, format!("{AT}{at}"))));
    let mut headers = http.headers.keys().chain(http.headers_env.keys());
    if headers.any(|name| name.eq_ignore_ascii_case("authorization")) {
        let cause = "`auth` and a header both set Authorization";
        errors.push(SpecError::new(AT, cause, "keep one of them"));
    }
}

fn check_expressions(compiled: &HttpTemplate, contract: &Contract, errors: &mut Vec<SpecError>) {
    const OUTPUT: &str = "/run/http/output";
    let variables = vec![
        ("input", Shape::of(&contract.input_schema)),
        ("key", Shape::STRING),
        ("run", Shape::Object(vec![("id", Shape::STRING)])),
    ];
    let of_call = TypeEnv { variables, present: Default::default() };
    for (at, template) in compiled.request_parts() {
        of_call.template(template, &at, errors);
    }
    let Some(output) = &compiled.output else { return };
    let of_reply = (of_call.with("status", Shape::Of(Types::INTEGER)))
        .with("headers", Shape::Any)
        .with("body", Shape::Any);
    let given = of_reply.template(output, OUTPUT, errors);
    for mismatch in mismatches(&given, &contract.output_schema) {
        let cause = format!("`output` breaks the contract: {}", mismatch.cause);
        errors.push(SpecError::new(OUTPUT, cause, "make it agree with output_schema"));
    }
}
