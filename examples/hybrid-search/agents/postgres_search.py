"""Finds past cases in PostgreSQL, by their meaning and by their words."""

import datetime
import os
from dataclasses import dataclass

import psycopg
from belay_sdk import Failure, agent, serve
from embedding import embed, readable_share
from psycopg.rows import class_row

DATABASE_UNREACHABLE = 101
# Each index offers 20 candidates. A score is the cosine similarity, and the share of the query's
# words that the case has. A fusion of ranks would not do, since it says nothing of how good the best is.
HYBRID_QUERY = """
WITH query AS (
    SELECT tsvector_to_array(to_tsvector('english', %(text)s)) AS words,
           replace(plainto_tsquery('english', %(text)s)::text, ' & ', ' | ')::tsquery AS any_word
), candidates AS (
    (SELECT id FROM cases ORDER BY embedding <=> %(vector)s::vector LIMIT 20)
    UNION
    (SELECT id FROM cases, query WHERE cases.words @@ any_word
     ORDER BY ts_rank_cd(cases.words, any_word) DESC LIMIT 20)
)
SELECT id, reported_at AS date, text, action,
       0.7 * %(readable)s * greatest(0, least(1, 1 - (embedding <=> %(vector)s::vector)))
       + 0.3 * (length(cases.words) - length(ts_delete(cases.words, query.words)))
             / greatest(1, cardinality(query.words)) AS score
FROM candidates JOIN cases USING (id), query
ORDER BY score DESC, id
LIMIT %(limit)s
"""


@dataclass
class Search:
    query: str
    limit: int = 3


@dataclass
class Case:
    id: str
    date: datetime.date
    text: str
    action: str
    score: float


@dataclass
class Found:
    """The last three fields are of the best case. `join: best` scores them."""

    cases: list[Case]
    relevance_score: float = 0
    recency_days: int | None = None
    source_trustworthiness: str | None = None


@agent
def postgres_search(search: Search) -> Found:
    # PostgreSQL's text cannot hold this character.
    text = search.query.replace("\0", " ")
    values = {"text": text, "vector": embed(text), "readable": readable_share(text)}
    try:
        with psycopg.connect(os.environ["DATABASE_URL"], connect_timeout=5) as database:
            cursor = database.cursor(row_factory=class_row(Case))
            rows = cursor.execute(HYBRID_QUERY, values | {"limit": search.limit}).fetchall()
    except psycopg.OperationalError as error:
        raise Failure(DATABASE_UNREACHABLE, str(error)) from error
    cases = [case for case in rows if case.score > 0]
    if not cases:
        return Found([])
    age = datetime.datetime.now(datetime.UTC).date() - cases[0].date
    return Found(cases, cases[0].score, age.days, "field_report")


serve()
