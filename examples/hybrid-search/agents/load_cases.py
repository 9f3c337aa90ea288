"""`load_cases.py FILE` copies past cases from a CSV file to PostgreSQL. A known id is replaced."""

import csv
import os
import sys

import psycopg
from embedding import DIMENSIONS, embed

SCHEMA = f"""
CREATE EXTENSION IF NOT EXISTS vector;
CREATE TABLE IF NOT EXISTS cases (
    id text PRIMARY KEY,
    reported_at date NOT NULL,
    text text NOT NULL,
    action text NOT NULL,
    embedding vector({DIMENSIONS}) NOT NULL,
    words tsvector GENERATED ALWAYS AS (to_tsvector('english', text)) STORED
);
CREATE INDEX IF NOT EXISTS cases_by_meaning ON cases USING hnsw (embedding vector_cosine_ops);
CREATE INDEX IF NOT EXISTS cases_by_words ON cases USING gin (words);
"""
UPSERT = """
INSERT INTO cases VALUES (%(id)s, %(reported_at)s, %(text)s, %(action)s, %(embedding)s::vector)
ON CONFLICT (id) DO UPDATE SET (reported_at, text, action, embedding) =
    (excluded.reported_at, excluded.text, excluded.action, excluded.embedding)
"""

with (
    open(sys.argv[1], encoding="utf-8-sig", newline="") as file,
    psycopg.connect(os.environ["DATABASE_URL"]) as database,
):
    database.execute(SCHEMA)
    rows = (row | {"embedding": embed(row["text"])} for row in csv.DictReader(file))
    database.cursor().executemany(UPSERT, rows)
