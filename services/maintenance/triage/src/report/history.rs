//! The report's lines on past cases and manuals. Each quotes what the search gave, and no more.

use super::ReportInput;
use super::escape::plain;
use crate::knowledge::search::{Excerpt, LexicalBecause, SimilarCase};

pub(super) fn cases(input: &ReportInput) -> Vec<String> {
    let language = input.ticket.language;
    let Some(found) = &input.cases else {
        return vec![
            language.pick("The history could not be searched.", "历史案例无法检索。").into(),
        ];
    };
    let repeats: Vec<_> = input.repeats().into_iter().map(about).collect();
    let repeat = (!repeats.is_empty()).then(|| {
        let flag =
            language.pick("**Repeat failure** on this device, after", "该设备**重复故障**，此前有");
        format!("{flag} {}", repeats.join("; "))
    });
    let describe = |case: &SimilarCase| {
        let done = case.action.as_deref().map(|action| format!(" → {}", plain(action)));
        format!("{}: {}{}", about(case), plain(&case.text), done.unwrap_or_default())
    };
    let none = found.cases.is_empty().then(|| match found.history_size {
        0 => language.pick("No history has been imported.", "尚未导入历史案例。"),
        _ => language.pick("No past case is close.", "没有相似的历史案例。"),
    });
    let lexical = found.lexical_because.map(|because| match because {
        LexicalBecause::NoModel => language.pick(
            "The search was lexical, as no embedding model is set.",
            "未配置向量模型，仅按字词检索。",
        ),
        LexicalBecause::ModelUnavailable => language.pick(
            "The search was lexical, as the embedding model is not available.",
            "向量模型不可用，仅按字词检索。",
        ),
        LexicalBecause::StillEmbedding => language.pick(
            "The search was lexical, as the history is still being embedded.",
            "历史案例尚在向量化，仅按字词检索。",
        ),
    });
    let remarks = none.into_iter().chain(lexical).map(str::to_owned);
    repeat.into_iter().chain(found.cases.iter().map(describe)).chain(remarks).collect()
}

fn about(case: &SimilarCase) -> String {
    let parts = [Some(&case.id), case.date.as_ref(), case.device_id.as_ref()].into_iter().flatten();
    parts.map(|part| plain(part)).collect::<Vec<_>>().join(", ")
}

pub(super) fn manuals(input: &ReportInput) -> Vec<String> {
    let describe = |Excerpt { id, heading, text, .. }: &Excerpt| {
        format!("{} ({}): {}", plain(id), plain(&heading.replace('>', "/")), plain(text))
    };
    input.cases.iter().flat_map(|found| &found.manuals).map(describe).collect()
}
