//! A finished report with its reviews laid over it, for exports.

use std::collections::BTreeSet;

use belay_records::time::{self, Calendar};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::escape::plain;
use super::markdown::{CODES_HEADING, coded_lines, field_name, section, title};
use crate::coding::CodeTables;
use crate::history::{Coding, Review};
use crate::language::Language;

/// What people have made of one report.
pub(crate) struct Revision<'a> {
    pub drafted: &'a Coding,
    pub corrected: &'a Coding,
    /// There is at least one, and the oldest comes first.
    pub reviews: &'a [Review],
    pub tables: &'a CodeTables,
    pub calendar: Calendar,
}

impl Revision<'_> {
    /// Returns the report with the corrected codes, and with who reviewed it.
    pub fn apply(&self, report: &Value) -> Value {
        let changed = BTreeSet::from_iter(self.reviews.iter().flat_map(|it| it.changes.keys()));
        let mut revised = report.clone();
        let fields = json!({
            "is_failure": self.corrected.is_failure,
            "iso14224": self.corrected.iso14224,
            "site_code": self.corrected.site_code,
            "needs_review": false,
            "review_reasons": [],
            "reviewed_by": self.reviews.last().map(|it| &it.by),
            "corrected_fields": changed,
            "reviews": self.reviews,
            "draft": self.drafted,
        });
        for (name, value) in fields.as_object().into_iter().flatten() {
            revised[name] = value.clone();
        }
        if changed.iter().any(|field| ["is_failure", "failure_mode"].contains(&field.as_str())) {
            revised["coded_by"] = "correction".into();
        }
        if let Some(markdown) = report["report"].as_str() {
            revised["report"] = self.markdown(markdown).into();
        }
        revised
    }

    /// Replaces the section of codes. Users' text is on one line, so it cannot pass for a heading.
    fn markdown(&self, draft: &str) -> String {
        let is_chinese = draft.starts_with(&format!("# {}", title(Language::Zh)));
        let language = if is_chinese { Language::Zh } else { Language::En };
        let mut codes = coded_lines(&self.corrected.iso14224, language, self.tables);
        codes.extend(
            self.corrected
                .site_code
                .as_deref()
                .map(|code| format!("{}: {}", field_name("site_code", language), plain(code))),
        );
        if self.corrected.is_failure == Some(false) {
            codes
                .push(language.pick("The ticket describes no failure.", "工单未描述故障。").into());
        }
        let reviews = Vec::from_iter(self.reviews.iter().map(|it| self.describe(it, language)));
        let new =
            [section(CODES_HEADING, &codes), section(language.pick("Review", "复核"), &reviews)];

        let draft = draft.trim_end();
        let start = draft.find(&format!("\n\n## {CODES_HEADING}\n")).unwrap_or(draft.len());
        let (before, rest) = draft.split_at(start);
        let after = rest.match_indices("\n\n## ").nth(1).map_or("", |(at, _)| &rest[at..]);
        let new = String::from_iter(new.into_iter().flatten().map(|it| format!("\n\n{it}")));
        format!("{before}{new}{after}\n")
    }

    fn describe(&self, review: &Review, language: Language) -> String {
        let by = review.by.as_deref().map_or(language.pick("somebody", "未署名者").into(), plain);
        let mut line = match review.changes.is_empty() {
            true => language.pick(format!("Accepted by {by}"), format!("由 {by} 确认")),
            false => language.pick(format!("Corrected by {by}"), format!("由 {by} 更正")),
        };
        let at = review.at_ms.and_then(|ms| Timestamp::from_second(ms / 1000).ok());
        line.extend(at.map(|at| format!(", {}", time::local(at, &self.calendar))));
        for (field, value) in &review.changes {
            let value = match value {
                Value::String(code) => plain(code),
                Value::Bool(true) => language.pick("yes", "是").into(),
                Value::Bool(false) => language.pick("no", "否").into(),
                _ => language.pick("cleared", "已清除").into(),
            };
            line += &format!(" · {}: {value}", field_name(field, language));
        }
        let done = language.pick("What was done", "处理措施");
        line.extend(review.action.as_deref().map(|it| format!(" · {done}: {}", plain(it))));
        line
    }
}
