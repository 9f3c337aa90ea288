//! The report as one screen of Markdown, in the ticket's language.

use belay_sensors::{Finding, Quality, Signal};

use super::escape::plain;
use super::review::Reason;
use super::{Recommendation, ReportInput, Urgency, history};
use crate::coding::{CodeTables, CodedBy, Codes, FIELDS};
use crate::language::Language;
use crate::ticket::Gap;

const MAX_SIGNALS: usize = 8;
pub(super) const CODES_HEADING: &str = "ISO 14224";

pub(super) fn render(
    input: &ReportInput,
    advice: &Recommendation,
    reasons: &[Reason],
    tables: &CodeTables,
) -> String {
    let ticket = &input.ticket;
    let language = input.ticket.language;
    let title = [title(language).to_owned()].into_iter().chain(advice.item.as_deref().map(plain));
    let urgency = match advice.urgency {
        Urgency::Immediate => language.pick("immediate", "立即"),
        Urgency::High => language.pick("high", "高"),
        Urgency::Normal => language.pick("normal", "一般"),
        Urgency::Routine => language.pick("routine", "例行"),
    };
    let mut blocks = vec![
        format!("# {}", title.collect::<Vec<_>>().join(": ")),
        format!("> {}", plain(&input.text)),
        format!(
            "- **{}** {urgency} ({})\n- **{}** {}",
            language.pick("Urgency:", "紧急程度:"),
            advice.why,
            language.pick("First check:", "首要检查:"),
            plain(&advice.first_check),
        ),
    ];
    let location = ticket.asset.as_ref().and_then(|asset| asset.location.as_deref());
    for (label, fact) in [
        (language.pick("Location:", "位置:"), location),
        (language.pick("Duplicate of:", "重复报修，原工单:"), input.duplicate_of.as_deref()),
    ] {
        blocks.extend(fact.map(|fact| format!("**{label}** {}", plain(fact))));
    }
    blocks.extend(input.draft.prose.iter().map(|prose| {
        let cites: Vec<_> = prose.cites.iter().map(|id| format!(" ({})", plain(id))).collect();
        plain(&prose.summary) + &cites.concat()
    }));
    for (heading, lines) in [
        (language.pick("Safety", "安全"), safety(input)),
        (language.pick("Missing", "缺失信息"), missing(input)),
        (CODES_HEADING, codes(input, reasons, tables)),
        (language.pick("Sensors", "传感器"), sensors(input)),
        (language.pick("Similar cases", "相似案例"), history::cases(input)),
        (language.pick("Manuals", "手册"), history::manuals(input)),
    ] {
        blocks.extend(section(heading, &lines));
    }
    blocks.join("\n\n") + "\n"
}

pub(super) fn title(language: Language) -> &'static str {
    language.pick("Maintenance report", "维修报告")
}

pub(super) fn section(heading: &str, lines: &[String]) -> Option<String> {
    (!lines.is_empty()).then(|| format!("## {heading}\n\n- {}", lines.join("\n- ")))
}

/// Names a field that a person can correct.
pub(super) fn field_name(field: &str, language: Language) -> &'static str {
    match field {
        "equipment_class" => language.pick("Equipment class", "设备类别"),
        "failure_mode" => language.pick("Failure mode", "失效模式"),
        "mechanism" => language.pick("Mechanism", "失效机理"),
        "cause" => language.pick("Cause", "失效原因"),
        "detection_method" => language.pick("Detection", "发现方式"),
        "activity" => language.pick("Activity", "维修活动"),
        "site_code" => language.pick("Site code", "厂内代码"),
        _ => language.pick("Failure", "是否故障"),
    }
}

pub(super) fn coded_lines(codes: &Codes, language: Language, tables: &CodeTables) -> Vec<String> {
    let mut codes = codes.clone();
    let lines = FIELDS.into_iter().zip(codes.each()).filter_map(|((field, list), code)| {
        let code = code.as_ref()?;
        let name = plain(&language.name(list, code, tables));
        Some(format!("{}: {} {name}", field_name(field, language), plain(&code.code)))
    });
    lines.collect()
}

fn safety(ReportInput { ticket, action_taken, .. }: &ReportInput) -> Vec<String> {
    let (found, done) = ticket.language.pick(("Hazard", "Action taken"), ("隐患", "已采取的措施"));
    let hazards = Some(ticket.hazards.join(", ")).filter(|hazards| !hazards.is_empty());
    let facts = [(found, &hazards), (done, action_taken)].into_iter();
    facts.filter_map(|(label, text)| Some(format!("{label}: {}", plain(text.as_ref()?)))).collect()
}

fn codes(input: &ReportInput, reasons: &[Reason], tables: &CodeTables) -> Vec<String> {
    let draft = &input.draft;
    let language = input.ticket.language;
    let coded = coded_lines(&draft.iso14224, language, tables).into_iter();
    // A catalogue of failures has no right answer for other work, so a weak guess is not shown.
    let is_shown = draft.is_failure || !reasons.contains(&Reason::LowConfidence);
    let site_code = draft.site_code.as_deref().filter(|_| is_shown).map(|code| {
        let label = field_name("site_code", language);
        let sure = language.pick("confidence", "置信度");
        format!("{label}: {} ({sure} {:.0}%)", plain(code), draft.confidence * 100.0)
    });
    let source = match (draft.coded_by, &draft.model_refused) {
        (_, Some(cause)) => Some(language.pick(
            format!("The language model's draft was not used, as {}.", plain(cause)),
            "语言模型的草稿未通过核对，未予采用。".into(),
        )),
        (CodedBy::Lexicon, _) => None,
        (CodedBy::History, _) => {
            Some(language.pick("Coded as the plant codes such tickets.", "按本厂历史编码。").into())
        }
        (CodedBy::Correction, _) => Some(
            language
                .pick("Coded as an engineer corrected such a ticket.", "按工程师的更正编码。")
                .into(),
        ),
        (CodedBy::Model, _) => {
            Some(language.pick("Drafted by a language model.", "由语言模型起草。").into())
        }
    };
    let review = (!reasons.is_empty()).then(|| {
        let reasons: Vec<_> = reasons.iter().map(|reason| reason.describe(language)).collect();
        language.pick(
            format!("An engineer should review this: {}.", reasons.join("; ")),
            format!("需要工程师复核：{}。", reasons.join("；")),
        )
    });
    let no_failure =
        (!draft.is_failure && draft.is_understood() && input.ticket.hazards.is_empty())
            .then(|| language.pick("The ticket describes no failure.", "工单未描述故障。").into());
    coded.chain([site_code, no_failure, source, review].into_iter().flatten()).collect()
}

fn sensors(input: &ReportInput) -> Vec<String> {
    let language = input.ticket.language;
    if input.ticket.has_unclear_time() {
        return Vec::new();
    }
    let Some(sensors) = &input.sensors else {
        return vec![
            language.pick("The readings could not be read.", "传感器数据无法读取。").into(),
        ];
    };
    if !sensors.ambiguous_devices.is_empty() {
        let several = language.pick("Several devices have this name", "多台设备同名");
        return vec![format!("{several}: {}", plain(&sensors.ambiguous_devices.join(", ")))];
    }
    let Some(window) = &sensors.window else {
        return vec![
            language
                .pick(
                    "No readings are recorded for this ticket's device.",
                    "没有该设备的传感器记录。",
                )
                .into(),
        ];
    };
    let mut signals: Vec<_> = sensors.signals.iter().collect();
    signals.sort_by_key(|signal| signal.abnormal != Some(true));
    let silent = sensors.silent_sources.iter().map(|source| {
        format!("{}: {}", plain(source), language.pick("not being recorded", "未在记录"))
    });
    let left_out = signals.len().saturating_sub(MAX_SIGNALS);
    let mut lines =
        vec![format!("{}: {} – {}", language.pick("Window", "时间范围"), window.from, window.to)];
    lines.extend(silent);
    lines.extend(
        signals.into_iter().take(MAX_SIGNALS).map(|signal| describe_signal(signal, language)),
    );
    lines.extend((left_out > 0).then(|| {
        language.pick(format!("And {left_out} more."), format!("另有 {left_out} 个信号。"))
    }));
    let disagreement =
        language.pick("The readings contradict the ticket.", "传感器数据与工单描述不符。");
    lines.extend(input.sensors_contradict().then(|| disagreement.to_owned()));
    lines
}

fn describe_signal(signal: &Signal, language: Language) -> String {
    let findings = signal.findings.iter().map(|finding| {
        let (english, chinese, value) = match finding {
            Finding::AboveLimit { limit } => ("above the limit of", "高于上限", limit),
            Finding::BelowLimit { limit } => ("below the limit of", "低于下限", limit),
            Finding::AboveBaseline { baseline } => {
                ("far above its usual", "明显高于平常值", baseline)
            }
            Finding::BelowBaseline { baseline } => {
                ("far below its usual", "明显低于平常值", baseline)
            }
            Finding::Swinging { baseline } => {
                ("swinging about its usual", "大幅波动，平常值为", baseline)
            }
            Finding::OutOfStep { with } => {
                let with = plain(with);
                return language.pick(
                    format!("**out of step with {with}**"),
                    format!("**与 {with} 的关系异常**"),
                );
            }
        };
        format!("**{} {}**", language.pick(english, chinese), number(*value))
    });
    let quality = match signal.quality {
        Quality::Good if signal.findings.is_empty() => Some(language.pick("normal", "正常")),
        Quality::Good => None,
        Quality::Missing => Some(language.pick("no readings in the window", "该时段没有数据")),
        Quality::Sparse => Some(language.pick("too few readings to call normal", "数据太少")),
        Quality::Stale => Some(language.pick("the readings stop early", "数据提前中断")),
        Quality::Bad => Some(language.pick("the source marks them bad", "数据源标记为坏值")),
        Quality::Conflicting => {
            Some(language.pick("different values for one time", "同一时刻有不同数值"))
        }
        Quality::Stopped => Some(language.pick("the machine was stopped", "设备处于停机状态")),
        Quality::Flat => {
            Some(language.pick("flat, so the sensor may be stuck", "数值不变，传感器可能卡滞"))
        }
        Quality::Steady if signal.findings.is_empty() => Some(
            language.pick("steady, but with no earlier baseline", "数值平稳，但没有更早的基线"),
        ),
        Quality::Steady => None,
        Quality::NoReference => {
            Some(language.pick("no limit or baseline to judge by", "没有限值或基线可供比较"))
        }
    };
    let range = signal.min.zip(signal.max).map(|(min, max)| {
        format!(
            "{} – {}{} ({} {})",
            number(min),
            number(max),
            signal.unit.as_ref().map(|unit| format!(" {}", plain(unit))).unwrap_or_default(),
            signal.count,
            language.pick("readings", "个读数")
        )
    });
    let parts: Vec<_> =
        range.into_iter().chain(findings).chain(quality.map(str::to_owned)).collect();
    format!("{}: {}", plain(&signal.name), parts.join(", "))
}

/// Rounds a value to four significant digits.
fn number(value: f64) -> String {
    format!("{value:.3e}").parse::<f64>().unwrap_or(value).to_string()
}

fn missing(ReportInput { ticket, sensors, .. }: &ReportInput) -> Vec<String> {
    let limits = sensors.iter().flat_map(|it| &it.unused_limits).map(|key| plain(key)).map(|key| {
        ticket.language.pick(
            format!("The limit {key} matches no signal. Correct its name in maintenance.toml."),
            format!("限值 {key} 没有对应的信号。请在 maintenance.toml 中更正其名称。"),
        )
    });
    let priority = ticket.unknown_priority.as_deref().map(plain).map(|priority| {
        ticket.language.pick(
            format!(
                "The priority {priority} is unknown. Add it to `priorities` in maintenance.toml."
            ),
            format!("优先级 {priority} 无法识别。请在 maintenance.toml 的 `priorities` 中添加。"),
        )
    });
    ticket
        .gaps
        .iter()
        .map(|gap| describe_gap(*gap, ticket.language).into())
        .chain(priority)
        .chain(limits)
        .collect()
}

fn describe_gap(gap: Gap, language: Language) -> &'static str {
    match gap {
        Gap::NoDevice => language.pick("The ticket names no device.", "工单未注明设备。"),
        Gap::SeveralDevices => language.pick("The ticket names several devices; none was chosen.", "工单提到多台设备，未作选择。"),
        Gap::NoTime => language.pick("The ticket has no time, so the present was used.", "工单没有时间，按当前时间处理。"),
        Gap::UnreadableTime => language.pick("The ticket's time is unreadable, so no readings were looked at.", "工单时间无法识别，未查看传感器数据。"),
        Gap::AmbiguousDate => language.pick(
            "The date may be day or month first, so no readings were looked at. Set `date_order` in maintenance.toml.",
            "日期的日、月顺序不明，未查看传感器数据。请在 maintenance.toml 中设置 `date_order`。",
        ),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn ticket_text_stays_text() {
        assert_eq!(super::plain("# [x](y)\n<b>\x1b*"), r"\# \[x\](y) \<b\> \*");
    }
}
