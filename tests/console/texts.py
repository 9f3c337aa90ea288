"""Finds each text of the console, and of every application's pages, that has no translation."""

import json
import re
import sys
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]
CONSOLE = REPOSITORY / "services/server/console"
COMMENT = re.compile(r"/\*.*?\*/|^ *//[^\n]*", re.DOTALL | re.MULTILINE)
TRANSLATED = re.compile(r'\b(?:t|rich)\(\s*("(?:[^"\\\n]|\\.)*")')
# A literal that starts as a sentence does. `chinese.py` finds the others, in the pages.
SENTENCE = re.compile(r'["`][A-Z][a-z]+(?:[ .][^"`\n]*)?["`]')
# These are not shown, or are the same in each language.
NAMES = {"Belay", "English", "Enter", "Escape", "Home", "End", "Tab", "Bearer"}
# The console shows each value of these types of the API through `term`.
ENUMS = ["Status", "StepStatus", "ActionName", "AttemptOutcome", "AnswerKind", "RequestKind"]
ENUMS += ["SideEffect", "RunnerKind", "MessageKind", "TierName", "TriggerEffect"]


def label(name):
    return re.sub("([a-z])([A-Z])", r"\1 \2", name).replace("_", " ").capitalize()


def values_of(schema):
    yield from schema.get("enum", [schema["const"]] if "const" in schema else [])
    for choice in schema.get("oneOf", []):
        yield from values_of(choice)


def terms(description):
    schemas = description["components"]["schemas"]
    names = [value for name in ENUMS for value in values_of(schemas[name])]
    event = json.loads((REPOSITORY / "schemas/event.avsc").read_text())
    facts = next(field["type"] for field in event["fields"] if field["name"] == "fact")
    names += [fact["name"] for fact in facts]
    source = (REPOSITORY / "services/protocol/src/error.rs").read_text()
    errors = re.findall(r'Code::\w+,\s*"([A-Z_]+)",\s*"(.*)"', source)
    assert errors
    return {f"term:{text}" for name, advice in errors for text in [label(name), advice]} | {
        f"term:{label(name)}" for name in names
    }


def words_of(folder):
    path = folder / "zh.json"
    return json.loads(path.read_text()) if path.exists() else {}


def faults_in(folder, needed):
    own, used = words_of(folder), set()
    for path in folder.rglob("*.js"):
        code = COMMENT.sub("", path.read_text())
        used |= {json.loads(literal) for literal in TRANSLATED.findall(code)}
        for found in SENTENCE.finditer(TRANSLATED.sub("", code)):
            if found[0][1:-1].partition(" $")[0] not in NAMES:
                yield f"{path.name}: {found[0]} is not inside t()"
    for text in (used | needed) - own.keys() - words_of(CONSOLE).keys():
        yield f"zh.json lacks {json.dumps(text, ensure_ascii=False)}"
    for text, translation in own.items():
        if text not in used and not text.startswith("term:"):
            yield f"nothing uses {text!r}"
        if set(re.findall(r"{\w+}", text)) != set(re.findall(r"{\w+}", translation)):
            yield f"the translation of {text!r} has other values"


def main(description):
    needed = terms(json.loads(Path(description).read_text()))
    faults = [
        f"{folder.relative_to(REPOSITORY)}: {fault}"
        for folder in REPOSITORY.glob("services/*/console")
        for fault in faults_in(folder, needed if folder == CONSOLE else set())
    ]
    sys.exit("\n".join(sorted(faults)) or None)


main(*sys.argv[1:])
