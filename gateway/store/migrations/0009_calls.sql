-- A message that is not safe to repeat leaves a receipt in `dedupe_claims`, under its fingerprint. Its first
-- delivery makes its calls under that row; any other goes on under the row that `continued` names.
ALTER TABLE {schema}.dedupe_claims
    ADD COLUMN continued uuid,
    ADD COLUMN redelivered_at timestamptz,  -- if it was a redelivery that left the receipt
    ADD COLUMN twins boolean,  -- an identical message has come since
    ADD COLUMN response bytea;  -- of any claim: until its `reply` is published

-- Gives the places of the receipts whose key was there already.
CREATE FUNCTION {schema}.leave_receipts(
    keys uuid[], tokens bigint[], leases float8[], keeps float8[], senders bigint[], continuations uuid[],
    redeliveries boolean[]
) RETURNS SETOF int LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    written uuid[];
BEGIN
    WITH new AS (
        INSERT INTO {schema}.dedupe_claims (key, digest, token, until, purge_at, sender, continued, redelivered_at)
        SELECT key, 0, token, now() + lease * interval '1 second', now() + keep * interval '1 second', sender,
            continued, CASE WHEN redelivered THEN now() END
        FROM unnest(keys, tokens, leases, keeps, senders, continuations, redeliveries)
            AS r (key, token, lease, keep, sender, continued, redelivered)
        ORDER BY key ON CONFLICT DO NOTHING RETURNING continued
    )
    SELECT array_agg(continued) INTO written FROM new;
    IF cardinality(written) IS DISTINCT FROM cardinality(keys) THEN
        RETURN QUERY SELECT i - 1 FROM generate_subscripts(keys, 1) i
        WHERE array_position(written, continuations[i]) IS NULL;
    END IF;
END
$$;

-- The progress of a claim's calls. Rows are only added, so that a long `for_each` writes each item once.
CREATE TABLE {schema}.call_log (
    key uuid NOT NULL REFERENCES {schema}.dedupe_claims ON DELETE CASCADE,
    position bigint GENERATED ALWAYS AS IDENTITY,
    sender bigint NOT NULL,
    complete boolean NOT NULL,  -- until the next row, every call is logged before it leaves
    calls bytea NOT NULL,
    PRIMARY KEY (key, position)
) WITH (autovacuum_vacuum_scale_factor = 0.02);

-- Since when a message of the route that has no receipt is known never to have been sent.
CREATE TABLE {schema}.record_coverage (
    route text PRIMARY KEY,
    mode text NOT NULL,  -- the route's name, and which of its calls are recorded
    since timestamptz,  -- null after a gap
    checked_at timestamptz NOT NULL,  -- when it was last confirmed, or when the gap was seen
    server text NOT NULL  -- another one may have been restored from a backup
);

-- A worker that runs a route without recording it, as one of the first release does, leaves a gap.
ALTER TABLE {schema}.workers ADD COLUMN recording text[] NOT NULL DEFAULT '{}';

CREATE FUNCTION {schema}.note_gaps() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    UPDATE {schema}.record_coverage SET since = NULL, checked_at = clock_timestamp()
    WHERE since IS NOT NULL AND route = ANY(NEW.routes) AND mode <> ALL(NEW.recording);
    RETURN NULL;
END $$;

CREATE TRIGGER gaps AFTER INSERT OR UPDATE ON {schema}.workers
    FOR EACH ROW EXECUTE FUNCTION {schema}.note_gaps();

-- Equal to `last_group` while the last message that was stored has not been acknowledged.
ALTER TABLE {schema}.ordered_intake ADD COLUMN unacknowledged_group uuid;
