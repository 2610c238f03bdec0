-- The large bodies of a cluster that has no other payload store.

CREATE TABLE objects (
    id uuid PRIMARY KEY,
    key text COLLATE "C" UNIQUE, -- NULL once it is deleted
    size bigint NOT NULL DEFAULT 0,
    modified_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    -- Its pieces stay until then even if it is deleted, for those who are reading it.
    wanted_until timestamptz NOT NULL DEFAULT '-infinity'
) WITH (autovacuum_vacuum_scale_factor = 0.02);

CREATE INDEX objects_deleted ON objects (wanted_until) WHERE key IS NULL;

-- A piece fills one page. Unlike a long value's, its place in the file is known and can be changed.
CREATE TABLE pieces (
    object uuid NOT NULL,
    start bigint NOT NULL,
    data bytea NOT NULL,
    PRIMARY KEY (object, start)
) WITH (
    autovacuum_vacuum_threshold = 1000,
    autovacuum_vacuum_scale_factor = 0.02,
    autovacuum_vacuum_cost_delay = 0
);

ALTER TABLE pieces ALTER data SET STORAGE PLAIN, ALTER data SET STATISTICS 0;

-- Gives a whole upload its key, in place of any object that had it. False if it is not whole.
CREATE FUNCTION finish(upload uuid, whole_size bigint, new_key text) RETURNS boolean
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    PERFORM FROM objects WHERE id = upload AND size = whole_size AND key IS NOT NULL FOR UPDATE;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    UPDATE objects SET key = NULL, wanted_until = clock_timestamp() + interval '30 seconds'
    WHERE key = new_key;
    UPDATE objects SET key = new_key, modified_at = clock_timestamp() WHERE id = upload;
    RETURN true;
END
$$;
