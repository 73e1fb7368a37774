-- An ordered route's queue. Two broker queues cannot keep order across a crash; a table can.
CREATE TABLE {schema}.ordered_messages (
    key uuid NOT NULL,  -- a digest of the route and the ordering key
    position bigint GENERATED ALWAYS AS IDENTITY,
    message_id text NOT NULL,
    business_id text,
    correlation_id text,
    context bytea NOT NULL,
    raw_properties bytea NOT NULL,
    body bytea NOT NULL,
    PRIMARY KEY (key, position)
) WITH (autovacuum_vacuum_scale_factor = 0.02);
-- For `gateway find`.
CREATE INDEX ON {schema}.ordered_messages (message_id COLLATE "C");
CREATE INDEX ON {schema}.ordered_messages (business_id COLLATE "C") WHERE business_id IS NOT NULL;
CREATE INDEX ON {schema}.ordered_messages (correlation_id COLLATE "C") WHERE correlation_id IS NOT NULL;

-- One row for each key that has messages waiting, or that a parked message holds.
CREATE TABLE {schema}.ordered_keys (
    key uuid PRIMARY KEY,
    route text NOT NULL,
    label text NOT NULL,                 -- the key for people; masked if it is sensitive
    waiting integer NOT NULL,
    largest integer NOT NULL,            -- bytes of its largest body, which bounds what is claimed at once
    done_to bigint NOT NULL DEFAULT 0,   -- the last position that ended; spares a scan over deleted rows
    due_at timestamptz,                  -- when its first message may be claimed; null while it is held
    claim uuid,                          -- while set, due_at is when the claim lapses
    lapses integer NOT NULL DEFAULT 0,   -- claims on the first message that were never given back
    parked_id text                       -- the parked message that holds it
) WITH (fillfactor = 50, autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000);
CREATE INDEX ordered_keys_due ON {schema}.ordered_keys (route, due_at);

-- What was taken in last, by which the next taker knows a message that was stored but not acknowledged.
CREATE TABLE {schema}.ordered_intake (
    route text PRIMARY KEY,
    last_group uuid NOT NULL,
    fingerprints bytea NOT NULL
);
