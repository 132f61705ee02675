-- Skills have versions as records do. 1 is a record and 2 a skill.
ALTER TABLE memory ADD kind INTEGER NOT NULL DEFAULT 1;
CREATE INDEX memory_by_kind ON memory (kind);

-- What the whole task cost.
ALTER TABLE uses ADD tokens INTEGER NOT NULL DEFAULT 0;

-- The files of every version of every skill.
CREATE TABLE blobs (hash TEXT NOT NULL UNIQUE, bytes BLOB NOT NULL) STRICT;

-- How each place that holds skills looked when it was last read.
CREATE TABLE scans (place TEXT PRIMARY KEY, digest TEXT NOT NULL) STRICT, WITHOUT ROWID;
