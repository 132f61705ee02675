-- All of this is derived from the store, and is rebuilt when it cannot be used.

-- How far each kind is indexed: the last row read, with its time to tell it from a later row of that key.
CREATE TABLE marks (
    kind INTEGER PRIMARY KEY,
    mark TEXT NOT NULL
) STRICT;

-- `source` is the row of the store that a document was made from.
CREATE TABLE documents (
    kind     INTEGER NOT NULL,
    number   INTEGER NOT NULL,
    source   INTEGER NOT NULL,
    PRIMARY KEY (kind, number)
) STRICT, WITHOUT ROWID;

CREATE TABLE postings (
    kind  INTEGER NOT NULL,
    shelf INTEGER NOT NULL,
    term  TEXT NOT NULL,
    block INTEGER NOT NULL,
    list  BLOB NOT NULL,
    PRIMARY KEY (kind, shelf, term, block)
) STRICT, WITHOUT ROWID;

-- One signed byte for each dimension. `key` is the kind in its high half and the document in its low.
CREATE TABLE vectors (
    key    INTEGER PRIMARY KEY,
    vector BLOB NOT NULL
) STRICT;

-- At most one row: the model that made the vectors, and the likeness that it gives to unrelated texts.
CREATE TABLE embedder (
    name     TEXT NOT NULL,
    baseline REAL NOT NULL
) STRICT;
