-- Every version of every record, so this is the log too. `record` is JSON, and NULL for a removal.
-- The rows of one `change` were written together. `words` is what is searched, and is set when it changes.
CREATE TABLE memory (
    key       INTEGER PRIMARY KEY,
    change    INTEGER NOT NULL,
    time      REAL NOT NULL DEFAULT (unixepoch('subsec')),
    actor     TEXT NOT NULL,
    action    TEXT NOT NULL,
    id        TEXT NOT NULL,
    is_newest INTEGER NOT NULL DEFAULT 1,
    workspace TEXT,
    shelf     TEXT,
    record    TEXT,
    words     TEXT
) STRICT;
CREATE INDEX memory_by_id ON memory (id);
CREATE INDEX memory_by_shelf ON memory (shelf, workspace) WHERE is_newest;

-- How each task went that was given a record. `task` is the number of the user's message that began it.
CREATE TABLE uses (
    id           TEXT NOT NULL,
    conversation INTEGER REFERENCES conversations ON DELETE SET NULL,
    task         INTEGER NOT NULL,
    time         REAL NOT NULL DEFAULT (unixepoch('subsec')),
    is_good      INTEGER NOT NULL
) STRICT;
CREATE INDEX uses_by_id ON uses (id);
CREATE INDEX uses_by_conversation ON uses (conversation);

-- What is waiting to be learned from. `lesson` is JSON.
CREATE TABLE lessons (
    key          INTEGER PRIMARY KEY AUTOINCREMENT,
    conversation INTEGER REFERENCES conversations ON DELETE CASCADE,
    tries        INTEGER NOT NULL DEFAULT 0,
    lesson       TEXT NOT NULL
) STRICT;

-- What background work has to tell the user.
CREATE TABLE news (text TEXT NOT NULL UNIQUE) STRICT;

CREATE INDEX ledger_by_time ON ledger (time);

-- The search index counts them too, and is rebuilt if a kill kept one from it.
CREATE TABLE erasures (count INTEGER NOT NULL) STRICT;
INSERT INTO erasures VALUES (0);
