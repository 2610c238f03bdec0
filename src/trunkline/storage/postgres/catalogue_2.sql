-- Format 2 adds the audit trail and Resource Manager's inventory. The catalogue's JSON may have
-- fields that format 1 lacks.

CREATE TABLE audit (
    number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    id text NOT NULL UNIQUE,
    time_ms bigint NOT NULL,
    share text NOT NULL,
    size integer NOT NULL,
    text text NOT NULL
);

CREATE INDEX audit_by_share ON audit (share, number, size);

CREATE TABLE inventory (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    version bigint NOT NULL,
    text text NOT NULL
);
