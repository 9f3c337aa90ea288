//! Images and PDFs that a model is shown, with a goal or with a tool's result.

use belay_protocol::is_default;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::BYTES_PER_TOKEN;

const PDF: &str = "application/pdf";
/// All three APIs take these.
const MEDIA_TYPES: [&str; 5] = ["image/png", "image/jpeg", "image/gif", "image/webp", PDF];
/// This is the type of an image whose address does not say which kind it is.
const ANY_IMAGE: &str = "image/*";
/// A tool's result lists its attachments under this key.
const RESULT_KEY: &str = "attachments";

/// An image or a PDF.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attachment {
    pub media_type: String,
    #[serde(flatten)]
    pub source: AttachmentSource,
    #[serde(default, skip_serializing_if = "is_default")]
    pub name: Option<String>,
}

/// Where an attachment's content is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum AttachmentSource {
    /// The content is here, in base64.
    Data(String),
    /// The model's provider fetches the content. Belay never does.
    Url(String),
}

/// Why a value is no attachment. No message quotes the value, which may be large.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum AttachmentError {
    #[error("is neither a `data:` or `https:` URL, nor an object with `media_type` and `data`")]
    Form,
    #[error("has a media type that models do not take; use one of {}", MEDIA_TYPES.join(", "))]
    MediaType,
    #[error("has `data` that is not base64")]
    Encoding,
}

impl Attachment {
    /// About how much of the context window one attachment takes. Only the server knows exactly.
    pub const PROMPT_BYTES: usize = 1600 * BYTES_PER_TOKEN;

    /// Reads a URL, or an object with `data` or `url`, and with `media_type` and `name`.
    pub fn read(written: &Value) -> Result<Self, AttachmentError> {
        let field = |name: &str| written[name].as_str();
        let mut media_type = field("media_type");
        let source = match (field("data"), written.as_str().or(field("url"))) {
            (Some(data), None) => AttachmentSource::Data(checked_base64(data)?),
            (None, Some(url)) if url.starts_with("https://") || url.starts_with("http://") => {
                let path = url.split(['?', '#']).next().unwrap_or(url).to_ascii_lowercase();
                media_type.get_or_insert(if path.ends_with(".pdf") { PDF } else { ANY_IMAGE });
                AttachmentSource::Url(url.to_owned())
            }
            (None, Some(url)) => {
                let parts = url.strip_prefix("data:").and_then(|url| url.split_once(";base64,"));
                let (declared, data) = parts.ok_or(AttachmentError::Form)?;
                media_type = declared.split(';').next();
                AttachmentSource::Data(checked_base64(data)?)
            }
            _ => return Err(AttachmentError::Form),
        };
        let media_type = media_type.ok_or(AttachmentError::Form)?.to_ascii_lowercase();
        let is_linked = matches!(source, AttachmentSource::Url(_));
        if !(MEDIA_TYPES.contains(&media_type.as_str()) || is_linked && media_type == ANY_IMAGE) {
            return Err(AttachmentError::MediaType);
        }
        Ok(Self { media_type, source, name: field("name").map(str::to_owned) })
    }

    /// Reads the `attachments` of an `agent` action. An entry may be a list, or null for none.
    /// An error has the index of its entry.
    pub fn read_all(written: &Value) -> Result<Vec<Self>, (usize, AttachmentError)> {
        fn entries(value: &Value) -> &[Value] {
            value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
        }
        let numbered = entries(written).iter().enumerate();
        let all =
            numbered.flat_map(|(index, entry)| entries(entry).iter().map(move |it| (index, it)));
        let given = all.filter(|(_, entry)| !entry.is_null());
        given.map(|(index, entry)| Self::read(entry).map_err(|cause| (index, cause))).collect()
    }

    /// Takes the attachments out of a tool's result, and leaves a short note in place of each.
    /// An entry must carry its content, since many results list links that are only information.
    pub fn take_from_result(result: &mut Value) -> Vec<Self> {
        let entries = result.get_mut(RESULT_KEY).and_then(Value::as_array_mut);
        let taken = entries.into_iter().flatten().filter_map(|entry| {
            let attachment = Self::read(entry).ok().filter(|it| it.encoded_bytes() > 0)?;
            let note = format!("({} is attached)", attachment.media_type).into();
            let key = if entry["data"].is_string() { "data" } else { "url" };
            match entry.get_mut(key) {
                Some(content) => *content = note,
                None => *entry = note,
            }
            Some(attachment)
        });
        taken.collect()
    }

    /// Tells whether a result may have attachments, without reading it whole.
    pub fn may_be_in(result: &belay_protocol::Json) -> bool {
        result.field(RESULT_KEY).is_some_and(belay_protocol::Json::is_list)
    }

    /// Tells a PDF from an image.
    pub fn is_pdf(&self) -> bool {
        self.media_type == PDF
    }

    /// Counts the bytes of base64 that it carries.
    pub fn encoded_bytes(&self) -> usize {
        match &self.source {
            AttachmentSource::Data(data) => data.len(),
            AttachmentSource::Url(_) => 0,
        }
    }

    /// Gives its address, or its content as a `data:` URL.
    pub fn url(&self) -> String {
        match &self.source {
            AttachmentSource::Data(data) => format!("data:{};base64,{data}", self.media_type),
            AttachmentSource::Url(url) => url.clone(),
        }
    }

    /// Gives its name, or a stand-in, since OpenAI requires a name for a PDF.
    pub fn file_name(&self) -> &str {
        self.name.as_deref().unwrap_or("attachment.pdf")
    }
}

/// Many encoders break their output into lines, which providers refuse.
fn checked_base64(written: &str) -> Result<String, AttachmentError> {
    let data = written.replace(['\r', '\n'], "");
    let is_digit = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'+' || byte == b'/';
    let digits = data.trim_end_matches('=');
    let is_valid =
        !digits.is_empty() && data.len().is_multiple_of(4) && digits.bytes().all(is_digit);
    if is_valid { Ok(data) } else { Err(AttachmentError::Encoding) }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_form_is_read_and_each_mistake_is_named() {
        let png = Ok(json!({"media_type": "image/png", "data": "aGk="}));
        let pdf = "https://h/a.PDF?v=1";
        for (written, expected) in [
            (json!({"media_type": "image/PNG", "data": "aG\nk="}), &png),
            (json!("data:image/png;base64,aGk="), &png),
            (json!(pdf), &Ok(json!({"media_type": PDF, "url": pdf}))),
            (json!("photos/pump.png"), &Err(AttachmentError::Form)),
            (json!({"data": "aGk="}), &Err(AttachmentError::Form)),
            (json!("data:text/html;base64,aGk="), &Err(AttachmentError::MediaType)),
            (json!({"media_type": PDF, "data": "%PDF"}), &Err(AttachmentError::Encoding)),
        ] {
            assert_eq!(&Attachment::read(&written).map(|it| json!(it)), expected, "{written}");
        }
    }

    #[test]
    fn a_result_gives_up_only_the_entries_that_carry_a_file() {
        let photo = json!({"media_type": "image/png", "data": "aGk=", "name": "pump"});
        let mut result = json!({"attachments": [photo, "https://h/a.png", 7]});
        assert_eq!(json!(Attachment::take_from_result(&mut result)), json!([photo]));
        assert_eq!(result["attachments"][0]["data"], "(image/png is attached)");
        assert_eq!(result["attachments"][1], "https://h/a.png");
    }
}
