-- What has been sent, or is being sent: `dedupe` keys, and the ids of retried messages that must not act twice.
-- A row's states:
--   token > 0, `until` ahead    a worker is calling the target
--   token >= 0, `until` passed  in doubt since then: the call may have had an effect
--   token = -1                  delivered, and remembered until then
--   token = -2                  free, but the `for_each` items in `parts` were delivered
-- In `parts`, -1 - N says that the `reply` to item N is not yet published. A whole message is item 0.
-- Settling changes no indexed column, so the row's new version stays on its page.
CREATE TABLE {schema}.dedupe_claims (
    key uuid PRIMARY KEY,  -- a hash of the route and the key
    digest bigint NOT NULL,  -- of the body
    token bigint NOT NULL,
    until timestamptz NOT NULL,
    purge_at timestamptz NOT NULL,
    sender bigint,  -- a hash of the envelope's id, if it had one
    parts int[]
) WITH (fillfactor = 90);
CREATE INDEX ON {schema}.dedupe_claims (purge_at);

-- Applies a group of changes, and gives a row for each claim that found its key known.
-- The caller sorts them by key, so that two workers' groups cannot deadlock.
CREATE FUNCTION {schema}.change_claims(
    actions int[], keys uuid[], digests bigint[], tokens bigint[], senders bigint[],
    spans float8[], keeps float8[], waits float8[], part_lists text[]
) RETURNS TABLE (place int, state text, same_body boolean, same_sender boolean, wait float8, done_parts int[])
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    known record;
    moment timestamptz;
    ends timestamptz;
BEGIN
    FOR i IN 1 .. cardinality(keys) LOOP
        moment := clock_timestamp();
        ends := moment + spans[i] * interval '1 second';
        IF actions[i] = 0 THEN  -- claim; `waits` is how old a doubt must be to be taken over
            LOOP
                INSERT INTO {schema}.dedupe_claims
                VALUES (keys[i], digests[i], tokens[i], ends, ends + keeps[i] * interval '1 second', senders[i])
                ON CONFLICT DO NOTHING;
                EXIT WHEN FOUND;
                SELECT * INTO known FROM {schema}.dedupe_claims WHERE key = keys[i] FOR UPDATE;
                CONTINUE WHEN NOT FOUND;
                moment := clock_timestamp();
                place := i - 1;
                same_body := known.digest = digests[i];
                same_sender := coalesce(known.sender = senders[i], false);
                wait := date_part('epoch', known.until - moment);
                done_parts := known.parts;
                state := CASE
                    WHEN known.token = -1 THEN CASE WHEN wait > 0 THEN 'done' ELSE 'expired' END
                    WHEN known.token = -2 THEN 'partial'
                    WHEN wait > 0 THEN 'busy'
                    WHEN wait + waits[i] > 0 THEN 'doubt'
                    ELSE 'lapsed' END;
                IF state IN ('expired', 'partial', 'lapsed') THEN
                    ends := moment + spans[i] * interval '1 second';
                    UPDATE {schema}.dedupe_claims
                    SET token = tokens[i], until = ends, purge_at = ends + keeps[i] * interval '1 second',
                        sender = senders[i], digest = CASE WHEN parts IS NULL THEN digests[i] ELSE digest END
                    WHERE key = keys[i];
                END IF;
                RETURN NEXT;
                EXIT;
            END LOOP;
        ELSIF actions[i] = 1 THEN  -- done: a fact, whoever holds the claim by now
            UPDATE {schema}.dedupe_claims SET token = -1, until = ends, digest = digests[i], parts = part_lists[i]::int[]
            WHERE key = keys[i] AND (token <> -1 OR parts IS NOT NULL);
            IF NOT FOUND THEN
                INSERT INTO {schema}.dedupe_claims VALUES (keys[i], digests[i], -1, ends, ends, senders[i])
                ON CONFLICT DO NOTHING;
            END IF;
        ELSIF actions[i] = 2 THEN  -- renew
            UPDATE {schema}.dedupe_claims SET until = ends WHERE key = keys[i] AND token = tokens[i];
        ELSIF actions[i] = 3 AND part_lists[i] IS NULL THEN  -- release
            DELETE FROM {schema}.dedupe_claims WHERE key = keys[i] AND token = tokens[i];
        ELSE  -- release what is left of it (3), or leave in doubt (4)
            UPDATE {schema}.dedupe_claims
            SET token = CASE actions[i] WHEN 3 THEN -2 ELSE 0 END, until = moment, parts = part_lists[i]::int[]
            WHERE key = keys[i] AND token = tokens[i];
        END IF;
    END LOOP;
END
$$;
