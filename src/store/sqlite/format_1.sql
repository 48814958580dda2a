-- What a session was spawned as. Other tables refer to it by `no`, which gives the order of creation.
CREATE TABLE sessions (
    no     INTEGER PRIMARY KEY,
    id     TEXT NOT NULL UNIQUE,
    -- Null where it ends with the id, which then finds it.
    key    TEXT,
    parent INTEGER,
    label  TEXT,
    spec   TEXT NOT NULL
) STRICT;
CREATE UNIQUE INDEX sessions_by_key ON sessions (key) WHERE key IS NOT NULL;
CREATE INDEX sessions_by_parent ON sessions (parent) WHERE parent IS NOT NULL;
CREATE INDEX sessions_by_label ON sessions (label) WHERE label IS NOT NULL;

-- What changes with each commit, kept apart so that a long task is not written again each time.
CREATE TABLE heads (
    session      INTEGER PRIMARY KEY,
    tree         INTEGER NOT NULL,
    -- Follows from the status, and is set only when it changes, which spares its index.
    settled      INTEGER NOT NULL DEFAULT 0,
    status       TEXT NOT NULL DEFAULT 'queued',
    seq          INTEGER NOT NULL DEFAULT 0,
    last_mail    INTEGER NOT NULL DEFAULT 0,
    last_command INTEGER NOT NULL DEFAULT 0,
    closed       INTEGER NOT NULL DEFAULT 0,
    progress     TEXT NOT NULL DEFAULT '{}'
) STRICT;
CREATE INDEX unsettled_heads ON heads (tree) WHERE NOT settled;

CREATE TABLE trees (
    root       INTEGER PRIMARY KEY,
    owner      TEXT,
    fence      INTEGER NOT NULL DEFAULT 0,
    seq        INTEGER NOT NULL DEFAULT 0,
    unfinished INTEGER NOT NULL DEFAULT 1
) STRICT;
CREATE INDEX unfinished_trees ON trees (owner) WHERE unfinished;

-- A row for each commit. `seq` is the number of its last record.
CREATE TABLE log (
    session INTEGER NOT NULL,
    tree    INTEGER NOT NULL,
    seq     INTEGER NOT NULL,
    at      INTEGER NOT NULL,
    records TEXT NOT NULL
) STRICT;
CREATE INDEX log_by_session ON log (session, seq);
CREATE UNIQUE INDEX log_by_tree ON log (tree, seq);

CREATE TABLE mail (
    session INTEGER NOT NULL,
    id      INTEGER NOT NULL,
    kind    TEXT NOT NULL,
    body    TEXT NOT NULL,
    UNIQUE (session, id)
) STRICT;

-- Sessions that got mail from a process other than their owner. Owners poll it; a number is never
-- used twice, so each needs only the last that it saw.
CREATE TABLE doorbells (
    no      INTEGER PRIMARY KEY AUTOINCREMENT,
    session INTEGER NOT NULL UNIQUE
) STRICT;

CREATE TABLE snapshots (
    session INTEGER PRIMARY KEY,
    seq     INTEGER NOT NULL,
    bytes   BLOB NOT NULL
) STRICT;

-- What a tree, a subtree or a batch of trees has spent. `cost` is in billionths.
CREATE TABLE accounts (
    name   TEXT PRIMARY KEY,
    tokens INTEGER NOT NULL,
    cost   INTEGER NOT NULL,
    agents INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

-- What calls in flight have set aside of an account that several processes spend.
CREATE TABLE holds (
    session INTEGER PRIMARY KEY,
    account TEXT NOT NULL,
    tokens  INTEGER NOT NULL,
    cost    INTEGER NOT NULL
) STRICT;

-- Small values that belong to no session, such as the health of a key, under a hash of it.
CREATE TABLE notes (
    name TEXT PRIMARY KEY,
    body TEXT NOT NULL
) STRICT;
