-- Format 2 of a message store. Copies may be in lanes 14 and 15 of a partition and in a topic's
-- own lane, and their edits have more fields. A reader of format 1 would lose or misread them.

-- Positions: see eras.py and checkpoints.py in the broker. An `until_ms` of 0 means for ever.
CREATE TABLE checkpoints (
    key text COLLATE "C",
    subject bigint,
    until_ms bigint NOT NULL,
    data bytea NOT NULL,
    PRIMARY KEY (key, subject)
) WITH (
    fillfactor = 50,
    autovacuum_vacuum_threshold = 1000,
    autovacuum_vacuum_scale_factor = 0.02,
    autovacuum_vacuum_cost_delay = 0
);

CREATE INDEX checkpoints_by_end ON checkpoints (until_ms) WHERE until_ms > 0;

-- A mark is the checkpoint of era 0.
INSERT INTO checkpoints SELECT 'store/' || source_store, 0, 0, mark FROM marks;

DROP FUNCTION apply;
DROP TABLE marks;

-- With the partition, so that finding one subscription's copy does not read all the others'.
DROP INDEX copies_by_origin;
CREATE INDEX copies_by_origin ON copies (origin, (lane >> 4)) WHERE origin IS NOT NULL;

-- One commit's changes, in one round trip. It has no joins: a queue's size swings too fast for
-- statistics, and a join that was planned for an empty table would read a full one.
-- What every message needs comes in flat arrays, which cost much less to send than rows.
CREATE FUNCTION apply(
    my_store integer,
    my_epoch bigint,
    my_tenure text,
    body_data bytea, -- end to end
    new_bodies bigint[], -- four numbers each: id, checksum, position in body_data, length
    removed run[],
    new_plain_copies bigint[], -- five numbers each
    new_copies copies[],
    freed run[],
    freed_shared bigint[],
    new_tallies tallies[],
    new_seen seen[],
    new_states session_states[],
    new_checkpoints checkpoints[],
    dropped bigint[]
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    r run;
    s session_states;
    c checkpoints;
    p bigint;
BEGIN
    -- The fence. The lock lasts until the commit, so no successor can open the store before it.
    PERFORM FROM trunkline_leases.leases
    WHERE store = my_store AND epoch = my_epoch
        AND (my_tenure IS NULL OR (tenure = my_tenure AND expires_at > clock_timestamp()))
    FOR KEY SHARE;
    IF NOT FOUND THEN
        RAISE 'store % has passed to another owner', my_store;
    END IF;

    IF new_bodies IS NOT NULL THEN
        INSERT INTO bodies
        SELECT new_bodies[i], new_bodies[i + 1],
            substring(body_data, new_bodies[i + 2]::integer, new_bodies[i + 3]::integer)
        FROM generate_series(1, cardinality(new_bodies), 4) AS i;
    END IF;
    FOREACH r IN ARRAY removed LOOP
        DELETE FROM copies WHERE lane = r.lane AND sequence BETWEEN r.low AND r.high;
    END LOOP;
    IF new_plain_copies IS NOT NULL THEN
        INSERT INTO copies (lane, sequence, body, size, enqueued_ms)
        SELECT new_plain_copies[i], new_plain_copies[i + 1], new_plain_copies[i + 2],
            new_plain_copies[i + 3], new_plain_copies[i + 4]
        FROM generate_series(1, cardinality(new_plain_copies), 5) AS i;
    END IF;
    IF new_copies IS NOT NULL THEN
        INSERT INTO copies SELECT * FROM unnest(new_copies);
    END IF;
    FOREACH r IN ARRAY freed LOOP
        DELETE FROM bodies WHERE id BETWEEN r.low AND r.high;
    END LOOP;
    IF freed_shared IS NOT NULL THEN
        DELETE FROM bodies WHERE id = ANY (freed_shared)
            AND NOT EXISTS (SELECT FROM copies WHERE shared = 1 AND body = bodies.id OFFSET 0);
    END IF;
    IF new_tallies IS NOT NULL THEN
        INSERT INTO tallies SELECT * FROM unnest(new_tallies)
        ON CONFLICT (lane) DO UPDATE SET messages = excluded.messages, size = excluded.size,
            last_sequence = excluded.last_sequence, accessed_ms = excluded.accessed_ms;
    END IF;
    IF new_seen IS NOT NULL THEN
        INSERT INTO seen SELECT * FROM unnest(new_seen)
        ON CONFLICT (partition_id, key, subject) DO UPDATE SET until_ms = excluded.until_ms;
    END IF;
    FOREACH s IN ARRAY new_states LOOP
        IF s.state IS NULL THEN
            DELETE FROM session_states WHERE partition_id = s.partition_id AND session = s.session;
        ELSE
            INSERT INTO session_states VALUES (s.*) ON CONFLICT (partition_id, session)
            DO UPDATE SET updated_ms = excluded.updated_ms, state = excluded.state;
        END IF;
    END LOOP;
    FOREACH c IN ARRAY new_checkpoints LOOP
        IF c.data IS NULL THEN
            DELETE FROM checkpoints WHERE key = c.key AND subject = c.subject;
        ELSE
            INSERT INTO checkpoints VALUES (c.*) ON CONFLICT (key, subject)
            DO UPDATE SET until_ms = excluded.until_ms, data = excluded.data;
        END IF;
    END LOOP;
    FOREACH p IN ARRAY dropped LOOP
        DELETE FROM tallies WHERE lane >= p << 4 AND lane < (p + 1) << 4;
        DELETE FROM session_states WHERE partition_id = p;
    END LOOP;
END
$$;

-- NULL in place of an error, for a value whose pieces are damaged or missing.
CREATE FUNCTION readable(data bytea) RETURNS bytea LANGUAGE plpgsql AS $$
BEGIN
    RETURN data || ''::bytea;
EXCEPTION WHEN data_corrupted THEN
    RETURN NULL;
END
$$;
