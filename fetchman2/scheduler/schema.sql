CREATE TABLE run (
    generation INTEGER NOT NULL,
    record BLOB NOT NULL,
    status TEXT NOT NULL,
    terms BLOB NOT NULL,
    seeded INTEGER NOT NULL DEFAULT 0,
    ticket INTEGER NOT NULL DEFAULT 0,  -- The source of every id and every order of arrival.
    waiting INTEGER NOT NULL DEFAULT 0,
    outbox_end INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE seen (fingerprint BLOB PRIMARY KEY, at INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE queue (
    slot TEXT, priority INTEGER, ticket INTEGER, deaths INTEGER NOT NULL, payload BLOB NOT NULL,
    PRIMARY KEY (slot, priority DESC, ticket)
) WITHOUT ROWID;
CREATE TABLE delayed (due REAL NOT NULL, slot TEXT, priority INTEGER, payload BLOB);
CREATE INDEX delayed_by_time ON delayed (due);
CREATE TABLE leases (
    id INTEGER PRIMARY KEY, worker TEXT, slot TEXT, priority INTEGER, deaths INTEGER, payload BLOB
);
CREATE TABLE slots (
    name TEXT PRIMARY KEY,
    active INTEGER,
    next_at REAL,
    reserved_until REAL,
    delay REAL,
    note BLOB,
    best INTEGER,  -- Its highest waiting priority; NULL if nothing waits.
    ready_since INTEGER,  -- Set while it can be leased from.
    wake_at REAL  -- Set while only time keeps it from being ready.
) WITHOUT ROWID;
CREATE INDEX ready_slots ON slots (best DESC, ready_since) WHERE ready_since IS NOT NULL;
CREATE INDEX sleeping_slots ON slots (wake_at) WHERE wake_at IS NOT NULL;
CREATE TABLE workers (
    id TEXT PRIMARY KEY,
    deadline REAL NOT NULL,
    number INTEGER NOT NULL DEFAULT 0,
    alone INTEGER NOT NULL DEFAULT 0,
    heard INTEGER NOT NULL DEFAULT 0,  -- The ticket up to which it has had the news.
    permits BLOB
) WITHOUT ROWID;
CREATE TABLE roles (name TEXT PRIMARY KEY, worker TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE news (name TEXT PRIMARY KEY, ticket INTEGER NOT NULL) WITHOUT ROWID;
CREATE INDEX news_by_ticket ON news (ticket);
CREATE TABLE state (space TEXT, key TEXT, value, PRIMARY KEY (space, key)) WITHOUT ROWID;
CREATE TABLE outbox (position INTEGER PRIMARY KEY, item BLOB NOT NULL);
CREATE TABLE targets (
    id INTEGER PRIMARY KEY,
    position INTEGER NOT NULL DEFAULT 0,
    checkpoint BLOB NOT NULL DEFAULT x'',
    sealed INTEGER NOT NULL DEFAULT 0
);
