-- The workspace as last seen. A state is 32 bytes of content hash, then kind, mode, owner and group.
CREATE TABLE files (path BLOB PRIMARY KEY, stamp INTEGER NOT NULL, state BLOB NOT NULL) STRICT, WITHOUT ROWID;

-- Small contents. Large ones are files in `objects`.
CREATE TABLE contents (hash BLOB NOT NULL UNIQUE, bytes BLOB NOT NULL) STRICT;

-- `began` is set, in nanoseconds, while a step may be changing files.
CREATE TABLE tasks (
    key          INTEGER PRIMARY KEY AUTOINCREMENT,
    title        TEXT NOT NULL,
    conversation TEXT NOT NULL,
    undone       INTEGER NOT NULL DEFAULT 0,
    began        INTEGER
) STRICT;

CREATE TABLE changes (
    task   INTEGER NOT NULL REFERENCES tasks ON DELETE CASCADE,
    path   BLOB NOT NULL,
    before BLOB,
    after  BLOB,
    PRIMARY KEY (task, path)
) STRICT, WITHOUT ROWID;

-- A digest of each `.git` folder as the task left it.
CREATE TABLE repositories (
    task   INTEGER NOT NULL REFERENCES tasks ON DELETE CASCADE,
    path   BLOB NOT NULL,
    digest BLOB NOT NULL,
    PRIMARY KEY (task, path)
) STRICT, WITHOUT ROWID;

-- Changes to standing orders that wait for the user.
CREATE TABLE held (path BLOB PRIMARY KEY, before BLOB, after BLOB) STRICT, WITHOUT ROWID;
