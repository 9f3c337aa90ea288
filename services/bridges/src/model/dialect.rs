//! The ways in which servers of one API differ.
//!
//! Belay has no list of servers. It sends what the API's maker documents, and changes the request
//! when a server objects.

use regex::Regex;

/// One change to a request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Adaptation {
    MaxCompletionTokens,
    NoStreamOptions,
    NoStream,
    NoCacheControl,
    NoEncryptedReasoning,
    /// The schema is in the instructions too, and Belay still validates the answer.
    NoOutputSchema,
    /// Each reply without `reasoning_content` gets a placeholder.
    PadReasoning,
    /// Each call without a signature gets the value that turns Gemini's check off.
    PadSignatures,
    /// A user's message never follows a tool's result directly.
    AlternateRoles,
    /// An id that an earlier turn has used is replaced.
    UniqueIds,
    /// The server refuses fields that it sends itself.
    StandardFieldsOnly,
    NoResultAttachments,
    /// The replies so far lose their reasoning, which the server no longer accepts.
    DropReasoning,
    /// The turns so far are told as text, which every server accepts.
    Transcript,
}

use Adaptation::*;

/// Each adaptation, with a pattern for the errors that ask for it. The first match is tried first.
const OBJECTIONS: [(Adaptation, &str); 13] = [
    (MaxCompletionTokens, "max_completion_tokens"),
    (NoStreamOptions, "stream_options|include_usage"),
    (NoCacheControl, "cache_control"),
    (NoEncryptedReasoning, r#"encrypted content is not supported|['"`]include['"`]"#),
    (NoOutputSchema, r"response_format|json_schema|output_config|text\.format"),
    (NoStream, r"\bstream(ing)?\b"),
    (PadReasoning, "reasoning_content.*(missing|passed back|required)|missing.*reasoning_content"),
    (PadSignatures, "missing.*thought.?signature|thought.?signature.*(missing|required)"),
    (AlternateRoles, "after role|must alternate"),
    (UniqueIds, "duplicate|unique"),
    (StandardFieldsOnly, "is unsupported|extra_forbidden|extra inputs|unknown (field|parameter)"),
    (NoResultAttachments, r"image|vision|multimodal|\bpdf\b"),
    (DropReasoning, "signature|encrypted.content|reasoning|thinking"),
];

/// These are tried in turn after an error that matches no pattern, from the least loss to the most.
const GUESSES: [Adaptation; 6] =
    [AlternateRoles, UniqueIds, NoOutputSchema, DropReasoning, Transcript, NoResultAttachments];

/// These say something about one conversation, and nothing about the server.
const UNREMEMBERED: [Adaptation; 3] = [NoResultAttachments, DropReasoning, Transcript];

/// A set of adaptations.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Dialect(u16);

impl Dialect {
    pub fn has(self, adaptation: Adaptation) -> bool {
        self.0 & (1 << adaptation as u16) != 0
    }

    pub fn with(self, adaptation: Adaptation) -> Self {
        Self(self.0 | (1 << adaptation as u16))
    }

    pub fn takes_output_schema(self) -> bool {
        !self.has(NoOutputSchema)
    }
}

/// The search for a form of one request that the server accepts.
pub(super) struct Negotiation {
    pub dialect: Dialect,
    /// These are the adaptations that the server's errors have named.
    asked_for: Vec<Adaptation>,
    last_guess: Option<Adaptation>,
    /// An error that follows a guess may be about the guess, so this earlier one is reported.
    pub unexplained: Option<String>,
}

impl Negotiation {
    pub fn new(dialect: Dialect) -> Self {
        Self { dialect, asked_for: Vec::new(), last_guess: None, unexplained: None }
    }

    /// Adds an adaptation for this error, and says whether one was left that changes the request.
    pub fn adapt(&mut self, error: &str, shown: &str, changes: impl Fn(Dialect) -> bool) -> bool {
        let dialect = self.dialect;
        let is_new = |it: &Adaptation| !dialect.has(*it) && changes(dialect.with(*it));
        let matching = OBJECTIONS.iter().filter(|(_, pattern)| matches(pattern, error));
        if let Some(adaptation) = matching.map(|(adaptation, _)| *adaptation).find(is_new) {
            self.asked_for.push(adaptation);
            self.dialect = dialect.with(adaptation);
            return true;
        }
        self.unexplained.get_or_insert_with(|| shown.to_owned());
        self.last_guess = GUESSES.into_iter().find(is_new);
        self.dialect = self.last_guess.into_iter().fold(dialect, Dialect::with);
        self.last_guess.is_some()
    }

    /// Adds what an accepted request has shown to what is known of the server. Of the guesses,
    /// only the last is known to have helped.
    pub fn remember(&self, known: &mut Dialect) {
        let proved = self.asked_for.iter().copied().chain(self.last_guess);
        *known = proved.filter(|it| !UNREMEMBERED.contains(it)).fold(*known, Dialect::with);
    }
}

/// Tests an error in lower case. Errors are rare, so the pattern is compiled each time.
pub(super) fn matches(pattern: &str, error: &str) -> bool {
    Regex::new(pattern).expect("the pattern is valid").is_match(error)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn guesses_end_and_only_the_one_that_helped_is_remembered() {
        let mut negotiation = Negotiation::new(Dialect::default());
        assert!(negotiation.adapt("use 'max_completion_tokens'", "first", |_| true));
        while !negotiation.dialect.has(NoOutputSchema) {
            assert!(negotiation.adapt("bad request", "second", |_| true));
        }
        let mut known = Dialect::default();
        negotiation.remember(&mut known);
        assert_eq!(known, Dialect::default().with(MaxCompletionTokens).with(NoOutputSchema));

        let more = (0..20).filter(|_| negotiation.adapt("bad request", "third", |_| true)).count();
        assert_eq!((more, negotiation.unexplained.as_deref()), (3, Some("second")));
    }
}
