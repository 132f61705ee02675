CREATE TABLE conversations (
    key       INTEGER PRIMARY KEY,
    id        TEXT NOT NULL UNIQUE,
    workspace BLOB NOT NULL,
    title     TEXT NOT NULL,
    used      REAL NOT NULL DEFAULT (unixepoch('subsec'))
) STRICT;
CREATE INDEX conversations_by_workspace ON conversations (workspace, used);

-- Append-only. `entry` is JSON.
CREATE TABLE journal (
    key          INTEGER PRIMARY KEY,
    conversation INTEGER NOT NULL REFERENCES conversations ON DELETE CASCADE,
    time         REAL NOT NULL DEFAULT (unixepoch('subsec')),
    entry        TEXT NOT NULL
) STRICT;
CREATE INDEX journal_by_conversation ON journal (conversation);

-- One row for each model call.
CREATE TABLE ledger (
    conversation INTEGER REFERENCES conversations ON DELETE SET NULL,
    time         REAL NOT NULL DEFAULT (unixepoch('subsec')),
    role         TEXT NOT NULL,
    model        TEXT NOT NULL,
    input        INTEGER NOT NULL,
    cached       INTEGER NOT NULL,
    output       INTEGER NOT NULL
) STRICT;

-- A grant without a conversation holds for its whole workspace.
CREATE TABLE grants (
    workspace    BLOB NOT NULL,
    conversation INTEGER REFERENCES conversations ON DELETE CASCADE,
    access       TEXT NOT NULL
) STRICT;
