//! Prints the text that agents are writing, for people.

use std::collections::HashMap;
use std::io::{self, Write};

use belay_core::StepId;
use belay_node::{StreamItem, TextDelta, TextSource};
use belay_protocol::text::printable;

/// Prints each text under a heading, which is repeated whenever something else has come between.
pub struct TextPrinter<W> {
    out: W,
    run_id: String,
    /// The attempt whose text the cursor is in.
    current: Option<TextSource>,
    /// Each step's latest attempt, and how many characters of its text are printed.
    printed: HashMap<StepId, (TextSource, usize)>,
}

impl<W: Write> TextPrinter<W> {
    pub fn new(out: W, run_id: &str) -> Self {
        Self { out, run_id: printable(run_id), current: None, printed: HashMap::new() }
    }

    /// Prints a delta, or what an event means for the text before it.
    pub fn print(&mut self, item: &StreamItem) -> io::Result<()> {
        match item {
            StreamItem::Delta(delta) => self.print_delta(delta),
            StreamItem::Missed(source) => self.remark(source, "the rest of its text is not shown"),
            StreamItem::Event(event) => {
                let step = event.step();
                let has_failed = matches!(event.kind.as_str(), "AttemptFailed" | "AttemptLost");
                let has_ended = has_failed || event.kind == "StepSucceeded";
                match step.filter(|_| has_ended).and_then(|step| self.printed.remove(&step)) {
                    Some((source, _)) if has_failed => {
                        self.remark(&source, "it failed; disregard its text")
                    }
                    _ => Ok(()),
                }
            }
            StreamItem::End => self.end_line(),
        }
    }

    /// Ends the line of text, if one is open, so that something else can be printed.
    pub fn end_line(&mut self) -> io::Result<()> {
        self.current.take().map_or(Ok(()), |_| writeln!(self.out))
    }

    fn print_delta(&mut self, TextDelta { source, offset, text }: &TextDelta) -> io::Result<()> {
        // A stream that is resumed sends its text again from the start.
        let earlier = self.printed.get(&source.step).filter(|(known, _)| known == source);
        let printed = earlier.map_or(0, |(_, count)| *count);
        let new: String = text.chars().skip(printed.saturating_sub(*offset)).collect();
        self.printed.insert(source.step, (source.clone(), printed + new.chars().count()));
        if self.current.as_ref() != Some(source) {
            self.end_line()?;
            let heading = self.heading(source);
            writeln!(self.out, "[{heading}]")?;
            self.current = Some(source.clone());
        }
        self.out.write_all(printable(&new).as_bytes())?;
        self.out.flush()
    }

    fn remark(&mut self, source: &TextSource, remark: &str) -> io::Result<()> {
        self.end_line()?;
        let heading = self.heading(source);
        writeln!(self.out, "[{heading}: {remark}]")
    }

    fn heading(&self, TextSource { step, attempt, .. }: &TextSource) -> String {
        format!("{}, step {step}, attempt {attempt}", self.run_id)
    }
}
