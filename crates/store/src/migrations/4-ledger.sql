-- `cost` is in US dollars, and NULL where the price is not known. `tool` gave most of what the call read anew.
ALTER TABLE ledger ADD cost REAL;
ALTER TABLE ledger ADD seconds REAL NOT NULL DEFAULT 0;
ALTER TABLE ledger ADD tool TEXT;
CREATE INDEX ledger_by_conversation ON ledger (conversation);

-- One row for each tool call. `tokens` is what the model was shown of its output.
CREATE TABLE steps (
    time    REAL NOT NULL DEFAULT (unixepoch('subsec')),
    tool    TEXT NOT NULL,
    seconds REAL NOT NULL,
    tokens  INTEGER NOT NULL,
    failed  INTEGER NOT NULL
) STRICT;

-- Models that failed, and when each may be asked again.
CREATE TABLE rests (model TEXT PRIMARY KEY, until REAL NOT NULL) STRICT, WITHOUT ROWID;

-- The model that the user chose for it, in place of that of the settings.
ALTER TABLE conversations ADD model TEXT;

-- For the tags of masked secrets.
CREATE TABLE salt (bytes BLOB NOT NULL) STRICT;
INSERT INTO salt VALUES (randomblob(16));
