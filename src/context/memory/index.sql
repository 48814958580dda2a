CREATE TABLE files (
    path TEXT PRIMARY KEY,
    stamp INTEGER, -- Null if the file must be read again.
    problem TEXT
) WITHOUT ROWID;

-- The text of a chunk, stored once wherever it stands, so a move or a rename embeds nothing.
-- An id is never used again, since `words` may still give out a deleted one.
CREATE TABLE passages (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    hash BLOB NOT NULL UNIQUE,
    size INTEGER NOT NULL,
    text TEXT NOT NULL
);
CREATE INDEX passages_sizes ON passages (id, size);

CREATE TABLE places (
    passage INTEGER NOT NULL,
    path TEXT NOT NULL,
    first_line INTEGER NOT NULL,
    last_line INTEGER NOT NULL,
    PRIMARY KEY (passage, path, first_line)
) WITHOUT ROWID;
CREATE INDEX places_by_path ON places (path);

-- A space is an embedder's name and size. Processes with different embedders leave each other's alone.
CREATE TABLE vectors (
    space TEXT NOT NULL,
    passage INTEGER NOT NULL,
    vector BLOB NOT NULL,
    PRIMARY KEY (space, passage)
) WITHOUT ROWID;
CREATE INDEX vectors_by_passage ON vectors (passage);

CREATE TRIGGER forget AFTER DELETE ON passages BEGIN
    DELETE FROM vectors WHERE passage = old.id;
    DELETE FROM words WHERE rowid = old.id;
END;
