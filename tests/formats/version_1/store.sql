SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

CREATE SCHEMA gateway;

CREATE FUNCTION gateway.change_claims(actions integer[], keys uuid[], digests bigint[], tokens bigint[], senders bigint[], spans double precision[], keeps double precision[], waits double precision[], part_lists text[]) RETURNS TABLE(place integer, state text, same_body boolean, same_sender boolean, wait double precision, done_parts integer[])
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    AS $$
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
                INSERT INTO "gateway".dedupe_claims
                VALUES (keys[i], digests[i], tokens[i], ends, ends + keeps[i] * interval '1 second', senders[i])
                ON CONFLICT DO NOTHING;
                EXIT WHEN FOUND;
                SELECT * INTO known FROM "gateway".dedupe_claims WHERE key = keys[i] FOR UPDATE;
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
                    UPDATE "gateway".dedupe_claims
                    SET token = tokens[i], until = ends, purge_at = ends + keeps[i] * interval '1 second',
                        sender = senders[i], digest = CASE WHEN parts IS NULL THEN digests[i] ELSE digest END
                    WHERE key = keys[i];
                END IF;
                RETURN NEXT;
                EXIT;
            END LOOP;
        ELSIF actions[i] = 1 THEN  -- done: a fact, whoever holds the claim by now
            UPDATE "gateway".dedupe_claims SET token = -1, until = ends, digest = digests[i], parts = part_lists[i]::int[]
            WHERE key = keys[i] AND (token <> -1 OR parts IS NOT NULL);
            IF NOT FOUND THEN
                INSERT INTO "gateway".dedupe_claims VALUES (keys[i], digests[i], -1, ends, ends, senders[i])
                ON CONFLICT DO NOTHING;
            END IF;
        ELSIF actions[i] = 2 THEN  -- renew
            UPDATE "gateway".dedupe_claims SET until = ends WHERE key = keys[i] AND token = tokens[i];
        ELSIF actions[i] = 3 AND part_lists[i] IS NULL THEN  -- release
            DELETE FROM "gateway".dedupe_claims WHERE key = keys[i] AND token = tokens[i];
        ELSE  -- release what is left of it (3), or leave in doubt (4)
            UPDATE "gateway".dedupe_claims
            SET token = CASE actions[i] WHEN 3 THEN -2 ELSE 0 END, until = moment, parts = part_lists[i]::int[]
            WHERE key = keys[i] AND token = tokens[i];
        END IF;
    END LOOP;
END
$$;

CREATE FUNCTION gateway.seq_time(seq bigint) RETURNS double precision
    LANGUAGE sql IMMUTABLE
    AS $$SELECT (seq >> 20)::float8 / 1000$$;

CREATE FUNCTION gateway.time_seq(seconds double precision) RETURNS bigint
    LANGUAGE sql IMMUTABLE
    AS $$SELECT floor(seconds * 1000)::bigint << 20$$;

CREATE FUNCTION gateway.track_parked() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF TG_OP = 'INSERT' THEN
        INSERT INTO "gateway".count_changes SELECT cause, state, seen, count(*) FROM new_rows GROUP BY 1, 2, 3;
        INSERT INTO "gateway".search_backlog SELECT seq FROM new_rows;
    ELSIF TG_OP = 'UPDATE' THEN
        INSERT INTO "gateway".count_changes
        SELECT cause, state, seen, sum(change) FROM (
            SELECT cause, state, seen, 1 AS change FROM new_rows
            UNION ALL SELECT cause, state, seen, -1 FROM old_rows
        ) changes GROUP BY 1, 2, 3 HAVING sum(change) <> 0;
    ELSE
        INSERT INTO "gateway".count_changes SELECT cause, state, seen, -count(*) FROM old_rows GROUP BY 1, 2, 3;
        DELETE FROM "gateway".parked_copies WHERE seq = ANY(ARRAY(SELECT seq FROM old_rows));
        DELETE FROM "gateway".search_words WHERE seq = ANY(ARRAY(SELECT seq FROM old_rows));
        DELETE FROM "gateway".search_backlog WHERE seq = ANY(ARRAY(SELECT seq FROM old_rows));
    END IF;
    RETURN NULL;
END $$;

SET default_tablespace = '';

SET default_table_access_method = heap;

CREATE TABLE gateway.audit (
    id bigint NOT NULL,
    at timestamp with time zone DEFAULT now() NOT NULL,
    actor text NOT NULL,
    action text NOT NULL,
    subject text NOT NULL,
    detail json NOT NULL
);

ALTER TABLE gateway.audit ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME gateway.audit_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE TABLE gateway.causes (
    id text NOT NULL COLLATE pg_catalog."C",
    route text NOT NULL,
    stage text NOT NULL,
    category text NOT NULL,
    code text NOT NULL,
    error text NOT NULL
);

CREATE TABLE gateway.count_changes (
    cause text NOT NULL COLLATE pg_catalog."C",
    state text NOT NULL COLLATE pg_catalog."C",
    seen boolean NOT NULL,
    change bigint NOT NULL
);

CREATE TABLE gateway.dedupe_claims (
    key uuid NOT NULL,
    digest bigint NOT NULL,
    token bigint NOT NULL,
    until timestamp with time zone NOT NULL,
    purge_at timestamp with time zone NOT NULL,
    sender bigint,
    parts integer[]
)
WITH (fillfactor='90');

CREATE TABLE gateway.identity (
    id uuid NOT NULL
);

CREATE TABLE gateway.incidents (
    id text NOT NULL,
    key text NOT NULL,
    state text NOT NULL,
    started_at double precision NOT NULL,
    resolved_at double precision,
    record bytea NOT NULL,
    acknowledged_by text,
    acknowledged_at double precision,
    silenced_by text,
    silenced_until double precision,
    CONSTRAINT incidents_state_check CHECK ((state = ANY (ARRAY['pending'::text, 'open'::text, 'resolved'::text])))
);

CREATE TABLE gateway.journal (
    at double precision NOT NULL,
    keep_until double precision NOT NULL,
    route text NOT NULL,
    outcome text NOT NULL,
    message_id text COLLATE pg_catalog."C",
    business_id text COLLATE pg_catalog."C",
    correlation_id text COLLATE pg_catalog."C",
    attempts integer NOT NULL,
    due_at double precision,
    error text
);

CREATE TABLE gateway.known_routes (
    route text NOT NULL,
    source_queue text NOT NULL,
    bindings jsonb NOT NULL
);

CREATE TABLE gateway.leases (
    name text NOT NULL,
    holder text NOT NULL,
    epoch bigint NOT NULL,
    expires_at timestamp with time zone NOT NULL
);

CREATE TABLE gateway.migrations (
    name text NOT NULL,
    applied_at timestamp with time zone DEFAULT now() NOT NULL
);

CREATE TABLE gateway.notifications (
    id bigint NOT NULL,
    incident text NOT NULL,
    channel text NOT NULL,
    event text NOT NULL,
    alert bytea NOT NULL,
    state text DEFAULT 'waiting'::text NOT NULL,
    created_at timestamp with time zone DEFAULT now() NOT NULL,
    next_at timestamp with time zone DEFAULT now() NOT NULL,
    sent_at timestamp with time zone,
    attempts integer DEFAULT 0 NOT NULL,
    error text,
    CONSTRAINT notifications_state_check CHECK ((state = ANY (ARRAY['waiting'::text, 'sent'::text, 'dropped'::text])))
);

ALTER TABLE gateway.notifications ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME gateway.notifications_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE TABLE gateway.ordered_intake (
    route text NOT NULL,
    last_group uuid NOT NULL,
    fingerprints bytea NOT NULL
);

CREATE TABLE gateway.ordered_keys (
    key uuid NOT NULL,
    route text NOT NULL,
    label text NOT NULL,
    waiting integer NOT NULL,
    largest integer NOT NULL,
    done_to bigint DEFAULT 0 NOT NULL,
    due_at timestamp with time zone,
    claim uuid,
    lapses integer DEFAULT 0 NOT NULL,
    parked_id text
)
WITH (fillfactor='50', autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='5000');

CREATE TABLE gateway.ordered_messages (
    key uuid NOT NULL,
    "position" bigint NOT NULL,
    message_id text NOT NULL,
    business_id text,
    correlation_id text,
    context bytea NOT NULL,
    raw_properties bytea NOT NULL,
    body bytea NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0.02');

ALTER TABLE gateway.ordered_messages ALTER COLUMN "position" ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME gateway.ordered_messages_position_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE SEQUENCE gateway.parked_counter
    START WITH 0
    INCREMENT BY 1
    MINVALUE 0
    MAXVALUE 1048575
    CACHE 1
    CYCLE;

CREATE TABLE gateway.parked (
    seq bigint DEFAULT ((((date_part('epoch'::text, clock_timestamp()) * (1000)::double precision))::bigint << 20) | nextval('gateway.parked_counter'::regclass)) NOT NULL,
    id text NOT NULL COLLATE pg_catalog."C",
    state text DEFAULT 'parked'::text NOT NULL COLLATE pg_catalog."C",
    version integer DEFAULT 1 NOT NULL,
    seen boolean DEFAULT false NOT NULL,
    erased boolean DEFAULT false NOT NULL,
    closed_at timestamp with time zone,
    cause text NOT NULL COLLATE pg_catalog."C",
    fingerprint bytea NOT NULL,
    deliveries integer NOT NULL,
    message_id text COLLATE pg_catalog."C",
    business_id text COLLATE pg_catalog."C",
    correlation_id text COLLATE pg_catalog."C",
    notes jsonb DEFAULT '[]'::jsonb NOT NULL,
    profile bytea NOT NULL,
    context bytea NOT NULL,
    response bytea NOT NULL,
    properties bytea NOT NULL,
    body bytea NOT NULL,
    original_body bytea,
    CONSTRAINT parked_state_check CHECK ((state = ANY (ARRAY['parked'::text, 'replaying'::text, 'resolved'::text, 'discarded'::text])))
)
WITH (toast_tuple_target='8160');

CREATE TABLE gateway.parked_copies (
    id text NOT NULL COLLATE pg_catalog."C",
    seq bigint NOT NULL,
    deliveries integer NOT NULL
);

CREATE VIEW gateway.parked_counts AS
 SELECT n.cause,
    c.route,
    c.stage,
    c.category,
    c.code,
    c.error,
    n.state,
    n.seen,
    n.count,
    ( SELECT p.seq
           FROM gateway.parked p
          WHERE ((p.cause = n.cause) AND (p.state = n.state) AND (p.seen = n.seen))
          ORDER BY (p.seq + 0)
         LIMIT 1) AS first_seq,
    ( SELECT p.seq
           FROM gateway.parked p
          WHERE ((p.cause = n.cause) AND (p.state = n.state) AND (p.seen = n.seen))
          ORDER BY (p.seq + 0) DESC
         LIMIT 1) AS last_seq
   FROM (( SELECT count_changes.cause,
            count_changes.state,
            count_changes.seen,
            (sum(count_changes.change))::bigint AS count
           FROM gateway.count_changes
          GROUP BY count_changes.cause, count_changes.state, count_changes.seen
         HAVING (sum(count_changes.change) > (0)::numeric)) n
     JOIN gateway.causes c ON ((c.id = n.cause)));

CREATE TABLE gateway.pauses (
    route text NOT NULL,
    actor text NOT NULL,
    reason text NOT NULL,
    automatic boolean NOT NULL,
    since timestamp with time zone DEFAULT now() NOT NULL,
    allowance integer DEFAULT 0 NOT NULL,
    batch integer DEFAULT 0 NOT NULL
);

CREATE TABLE gateway.replay_items (
    job bigint NOT NULL,
    seq bigint NOT NULL,
    version integer NOT NULL,
    route text NOT NULL,
    size integer NOT NULL,
    was text NOT NULL,
    state text DEFAULT 'waiting'::text NOT NULL,
    due_at timestamp with time zone,
    lapses integer DEFAULT 0 NOT NULL,
    cause text COLLATE pg_catalog."C",
    CONSTRAINT replay_items_state_check CHECK ((state = ANY (ARRAY['waiting'::text, 'running'::text, 'resolved'::text, 'failed'::text, 'skipped'::text])))
)
WITH (fillfactor='60');

CREATE TABLE gateway.replay_jobs (
    id bigint NOT NULL,
    state text DEFAULT 'preparing'::text NOT NULL,
    why text,
    actor text NOT NULL,
    selection text NOT NULL,
    routes text[] DEFAULT '{}'::text[] NOT NULL,
    rate double precision,
    canary integer NOT NULL,
    ignore_expiry boolean NOT NULL,
    keep_going boolean NOT NULL,
    created_at timestamp with time zone DEFAULT now() NOT NULL,
    finished_at timestamp with time zone,
    total bigint DEFAULT 0 NOT NULL,
    resolved bigint DEFAULT 0 NOT NULL,
    failed bigint DEFAULT 0 NOT NULL,
    skipped bigint DEFAULT 0 NOT NULL,
    overtaken bigint DEFAULT 0 NOT NULL,
    CONSTRAINT replay_jobs_state_check CHECK ((state = ANY (ARRAY['preparing'::text, 'running'::text, 'done'::text, 'stopped'::text, 'cancelled'::text])))
);

ALTER TABLE gateway.replay_jobs ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME gateway.replay_jobs_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE TABLE gateway.route_samples (
    at double precision NOT NULL,
    route text NOT NULL,
    sample bytea NOT NULL
);

CREATE TABLE gateway.search_backlog (
    seq bigint NOT NULL
);

CREATE TABLE gateway.search_words (
    seq bigint NOT NULL,
    words tsvector NOT NULL
);

CREATE TABLE gateway.sensitive_paths (
    route text NOT NULL,
    paths text[] NOT NULL
);

CREATE TABLE gateway.watch (
    single boolean DEFAULT true NOT NULL,
    survey bytea,
    memory bytea,
    CONSTRAINT watch_single_check CHECK (single)
)
WITH (fillfactor='20');

CREATE TABLE gateway.workers (
    id text NOT NULL,
    seen_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    stopped boolean DEFAULT false NOT NULL,
    routes text[] DEFAULT '{}'::text[] NOT NULL,
    report bytea NOT NULL
)
WITH (fillfactor='20');

INSERT INTO gateway.audit OVERRIDING SYSTEM VALUE VALUES (1, '2027-01-02 10:44:04.260849+00', 'operator@host', 'discard', '3b059d71a4c2621ef35980fa36884bee', '{"count":1,"reason":"cancelled","filter":"business_id=given-up","ids":["3b059d71a4c2621ef35980fa36884bee"]}');
INSERT INTO gateway.audit OVERRIDING SYSTEM VALUE VALUES (2, '2027-01-02 10:44:05.435487+00', 'operator@host', 'edit', 'ac93d32826f399dc8e356a23fea94643', '{"count":1,"revision":1,"ids":["ac93d32826f399dc8e356a23fea94643"]}');
INSERT INTO gateway.audit OVERRIDING SYSTEM VALUE VALUES (3, '2027-01-02 10:44:06.006379+00', 'operator@host', 'pause', 'orders', '{"reason":""}');
INSERT INTO gateway.audit OVERRIDING SYSTEM VALUE VALUES (4, '2027-01-02 10:44:07.223904+00', 'operator@host', 'export', '', '{"count":2,"filter":"state=all","ids":["3b059d71a4c2621ef35980fa36884bee","ac93d32826f399dc8e356a23fea94643"]}');

INSERT INTO gateway.causes VALUES ('e9a8abc170c6', 'orders', 'deliver', 'rejected', '422', '127.0.0.1:29469 answered 422');

INSERT INTO gateway.count_changes VALUES ('e9a8abc170c6', 'discarded', true, 1);
INSERT INTO gateway.count_changes VALUES ('e9a8abc170c6', 'parked', true, 1);

INSERT INTO gateway.dedupe_claims VALUES ('3d898981-dbc0-8fa0-ff47-608ae6a53728', 4038541845269178895, -1, '2126-12-09 10:44:03.694513+00', '2126-12-09 10:44:16.691316+00', -952654477415684327, NULL);

INSERT INTO gateway.identity VALUES ('66d2119d-d611-45ed-9198-b410becc2c49');

INSERT INTO gateway.known_routes VALUES ('orders', 'orders', '[]');

INSERT INTO gateway.migrations VALUES ('0001_base', '2027-01-02 10:44:03.278206+00');
INSERT INTO gateway.migrations VALUES ('0002_parking', '2027-01-02 10:44:03.278206+00');
INSERT INTO gateway.migrations VALUES ('0003_replay', '2027-01-02 10:44:03.278206+00');
INSERT INTO gateway.migrations VALUES ('0004_journal', '2027-01-02 10:44:03.278206+00');
INSERT INTO gateway.migrations VALUES ('0005_routes', '2027-01-02 10:44:03.278206+00');
INSERT INTO gateway.migrations VALUES ('0006_alerts', '2027-01-02 10:44:03.278206+00');
INSERT INTO gateway.migrations VALUES ('0007_claims', '2027-01-02 10:44:03.278206+00');
INSERT INTO gateway.migrations VALUES ('0008_ordering', '2027-01-02 10:44:03.278206+00');

INSERT INTO gateway.ordered_intake VALUES ('orders', 'ff52c489-7a5a-6ce9-bfa8-7f207c08c856', '\xb3bac246543e38196af77beae42d6bd577d1bf0f3c9d63fde4c0b400e5ad799bdabfe972db99548ac6a850d80c0d7415432199f0faf28f35fec37bfa8b75ffb7');

INSERT INTO gateway.ordered_keys VALUES ('ddfbf20c-9d55-d119-6caf-6994b64ea88a', 'orders', 'k', 1, 84, 3, NULL, NULL, 0, 'ac93d32826f399dc8e356a23fea94643');

INSERT INTO gateway.ordered_messages OVERRIDING SYSTEM VALUE VALUES ('ddfbf20c-9d55-d119-6caf-6994b64ea88a', 4, 'm-behind', 'behind', NULL, '\x7b22726f757465223a226f7264657273222c2266697273745f7365656e5f6174223a313739383838363634332e363732343133332c22726f7574696e675f6b6579223a226f7264657273222c226964223a223332313265353764663035393638613030326631323432353930643963663862222c226d6573736167655f6964223a226d2d626568696e64222c22627573696e6573735f6964223a22626568696e64227d', '\x38800000000e0674656e616e745300000002637a0203086d2d626568696e64', '\x7b226f726465725f6964223a2022626568696e64222c20226b6579223a20226b222c2022746f74616c223a2031323334353637383930313233343536372e38392c202263617264223a202234313131227d');

INSERT INTO gateway.parked VALUES (1886269361307516928, '3b059d71a4c2621ef35980fa36884bee', 'discarded', 2, true, false, '2027-01-02 10:44:04.260849+00', 'e9a8abc170c6', '\x77d1bf0f3c9d63fde4c0b400e5ad799b', 0, 'm-given-up', 'given-up', NULL, '[{"at": 1798886644.2610981, "text": "cancelled", "actor": "operator@host", "action": "discard"}]', '\x7b2264657374696e6174696f6e223a22455250222c2273656e736974697665223a5b22626f64792e63617264225d7d', '\x7b22726f757465223a226f7264657273222c2266697273745f7365656e5f6174223a313739383838363634332e363732333335362c22726f7574696e675f6b6579223a226f7264657273222c226964223a223362303539643731613463323632316566333539383066613336383834626565222c226d6573736167655f6964223a226d2d676976656e2d7570222c22627573696e6573735f6964223a22676976656e2d7570222c227472616365706172656e74223a2230302d35363038613362353336643066326633366132373432353564653465613832352d303536306433393630636665386335322d3031222c22617474656d707473223a312c226c6173745f617474656d70745f6174223a313739383838363634332e363939303739352c22686973746f7279223a5b7b226174223a313739383838363634332e363939303739352c227374616765223a2264656c69766572222c2263617465676f7279223a2272656a6563746564222c22636f6465223a22343232222c226572726f72223a223132372e302e302e313a323934363920616e73776572656420343232227d5d2c226661696c757265223a7b2263617465676f7279223a2272656a6563746564222c227374616765223a2264656c69766572222c22636f6465223a22343232222c226572726f72223a223132372e302e302e313a323934363920616e73776572656420343232222c22706c616365223a22726f757465732f6f72646572732e79616d6c3a31222c22726573706f6e7365223a7b22737461747573223a3432322c2268656164657273223a7b22436f6e74656e742d4c656e677468223a223139222c22436f6e74656e742d54797065223a226170706c69636174696f6e2f6a736f6e227d7d2c2264657374696e6174696f6e223a22455250227d2c22726561736f6e223a227065726d616e656e74227d', '\x7b22636f6465223a20224241445f564154227d', '\x38800000000e0674656e616e745300000002637a02030a6d2d676976656e2d7570', '\x7b226f726465725f6964223a2022676976656e2d7570222c20226b6579223a20226b222c2022746f74616c223a2031323334353637383930313233343536372e38392c202263617264223a202234313131227d', NULL);
INSERT INTO gateway.parked VALUES (1886269362170494977, 'ac93d32826f399dc8e356a23fea94643', 'parked', 2, true, false, NULL, 'e9a8abc170c6', '\xdabfe972db99548ac6a850d80c0d7415', 0, 'm-edited', 'edited', NULL, '[{"at": 1798886645.435558, "text": "revision 1", "actor": "operator@host", "action": "edit"}]', '\x7b2264657374696e6174696f6e223a22455250222c2273656e736974697665223a5b22626f64792e63617264225d7d', '\x7b22726f757465223a226f7264657273222c2266697273745f7365656e5f6174223a313739383838363634332e3637323337392c22726f7574696e675f6b6579223a226f7264657273222c226964223a226163393364333238323666333939646338653335366132336665613934363433222c226d6573736167655f6964223a226d2d656469746564222c22627573696e6573735f6964223a22656469746564222c227472616365706172656e74223a2230302d63326439356438616537376334323034316430346364343566353462373764342d316337366235643037666531336134392d3031222c22617474656d707473223a312c226c6173745f617474656d70745f6174223a313739383838363634342e353232303738332c22686973746f7279223a5b7b226174223a313739383838363634342e353232303738332c227374616765223a2264656c69766572222c2263617465676f7279223a2272656a6563746564222c22636f6465223a22343232222c226572726f72223a223132372e302e302e313a323934363920616e73776572656420343232227d5d2c227265766973696f6e223a312c226661696c757265223a7b2263617465676f7279223a2272656a6563746564222c227374616765223a2264656c69766572222c22636f6465223a22343232222c226572726f72223a223132372e302e302e313a323934363920616e73776572656420343232222c22706c616365223a22726f757465732f6f72646572732e79616d6c3a31222c22726573706f6e7365223a7b22737461747573223a3432322c2268656164657273223a7b22436f6e74656e742d4c656e677468223a223139222c22436f6e74656e742d54797065223a226170706c69636174696f6e2f6a736f6e227d7d2c2264657374696e6174696f6e223a22455250227d2c22726561736f6e223a227065726d616e656e74227d', '\x7b22636f6465223a20224241445f564154227d', '\x38800000000e0674656e616e745300000002637a0203086d2d656469746564', '\x7b226f726465725f6964223a22656469746564222c226b6579223a226b222c22746f74616c223a31323334353637383930313233343536372e38392c2263617264223a2234313131222c226e6f7465223a226d656e646564227d', '\x7b226f726465725f6964223a2022656469746564222c20226b6579223a20226b222c2022746f74616c223a2031323334353637383930313233343536372e38392c202263617264223a202234313131227d');

INSERT INTO gateway.pauses VALUES ('orders', 'operator@host', '', false, '2027-01-02 10:44:06.006379+00', 0, 0);

INSERT INTO gateway.route_samples VALUES (1798886643.2743158, 'orders', '\x5b313739383838363634332e323734333135382c7b7d2c302c305d');

INSERT INTO gateway.search_words VALUES (1886269361307516928, '''0'' ''01234567'' ''059'' ''1'' ''1234567'' ''123456789012'' ''127'' ''2'' ''21'' ''22'' ''234567'' ''234567890123'' ''2621'' ''27'' ''29469'' ''3'' ''34567'' ''345678901234'' ''35980'' ''36884'' ''4'' ''422'' ''4567'' ''456789012345'' ''469'' ''567'' ''567890123456'' ''59'' ''5980'' ''621'' ''67'' ''678901234567'' ''6884'' ''69'' ''7'' ''71'' ''78901234567'' ''80'' ''84'' ''884'' ''89'' ''8901234567'' ''9'' ''901234567'' ''9469'' ''980'' ''a'' ''ad'' ''al'' ''answered'' ''ard'' ''at'' ''b'' ''bad'' ''bee'' ''c'' ''card'' ''code'' ''d'' ''de'' ''der'' ''e'' ''ed'' ''ee'' ''ef'' ''en'' ''er'' ''ered'' ''ey'' ''f'' ''fa'' ''given'' ''id'' ''iven'' ''k'' ''key'' ''l'' ''m'' ''n'' ''nswered'' ''ode'' ''order'' ''otal'' ''p'' ''r'' ''rd'' ''rder'' ''red'' ''swered'' ''t'' ''tal'' ''total'' ''up'' ''vat'' ''ven'' ''wered'' ''y''');
INSERT INTO gateway.search_words VALUES (1886269362170494977, '''0'' ''01234567'' ''1'' ''1234567'' ''123456789012'' ''127'' ''2'' ''22'' ''23'' ''234567'' ''234567890123'' ''26'' ''27'' ''2826'' ''29469'' ''3'' ''32826'' ''34567'' ''345678901234'' ''356'' ''399'' ''422'' ''43'' ''4567'' ''456789012345'' ''4643'' ''469'' ''56'' ''567'' ''567890123456'' ''6'' ''643'' ''67'' ''678901234567'' ''69'' ''7'' ''78901234567'' ''8'' ''826'' ''89'' ''8901234567'' ''9'' ''901234567'' ''93'' ''94643'' ''9469'' ''99'' ''a'' ''ac'' ''ad'' ''al'' ''answered'' ''ard'' ''at'' ''bad'' ''c'' ''card'' ''code'' ''d'' ''dc'' ''de'' ''ded'' ''der'' ''dited'' ''e'' ''ea'' ''ed'' ''edited'' ''ended'' ''er'' ''ered'' ''ey'' ''f'' ''fea'' ''id'' ''ited'' ''k'' ''key'' ''l'' ''m'' ''mended'' ''nded'' ''note'' ''nswered'' ''ode'' ''order'' ''otal'' ''ote'' ''r'' ''rd'' ''rder'' ''red'' ''swered'' ''t'' ''tal'' ''te'' ''ted'' ''total'' ''vat'' ''wered'' ''y''');

INSERT INTO gateway.sensitive_paths VALUES ('orders', '{body.card}');

INSERT INTO gateway.watch VALUES (true, '\x7b226174223a313739383838363634362e323839303833372c22726f75746573223a7b226f7264657273223a7b226261636b6c6f67223a312c227265747279696e67223a302c227061726b6564223a312c226f6c646573745f6174223a313739383838363634342e323734333135382c226572726f725f726174696f223a302e363636363636363636363636363636362c22756e617661696c61626c655f7365636f6e6473223a302e302c227265636f766572795f7365636f6e6473223a6e756c6c2c227261746573223a7b227265636569766564223a312e33332c2264656c697665726564223a302e33332c2272657472696573223a302e302c227061726b6564223a302e36367d7d7d2c22696e636964656e7473223a7b22696e666f223a302c227761726e696e67223a302c226572726f72223a302c22637269746963616c223a307d2c22756e73656e745f616c65727473223a307d', '\x7b226f7264657273223a7b226174223a313739383838363634362e323839303833372c22746f74616c73223a7b227265636569766564223a342c2264656c697665726564223a312c227472696573223a332c226d6963726f73223a31353139302c226661696c65643a72656a6563746564223a322c227061726b6564223a322c227061726b65643a72656a6563746564223a327d2c22736f75726365223a7b22636f686f727473223a5b5d2c226c6f6f6b65645f6174223a313739383838363634362e323839303833372c22756e7265706f72746564223a307d2c2268656c645f73696e6365223a6e756c6c2c22626c6f636b65645f73696e6365223a313739383838363634342e323734333135382c22657863757365645f6174223a302e302c227265706f72746564223a7b7d2c2263616c6d5f72657472696573223a302c22646f776e5f73696e6365223a6e756c6c2c22646f776e5f6174223a302e302c2264656c6976657265645f6174223a313739383838363634332e3639343931382c22756e617661696c61626c655f7365636f6e6473223a302e302c227265636f766572795f7365636f6e6473223a6e756c6c7d7d');

SELECT pg_catalog.setval('gateway.audit_id_seq', 4, true);

SELECT pg_catalog.setval('gateway.notifications_id_seq', 1, false);

SELECT pg_catalog.setval('gateway.ordered_messages_position_seq', 4, true);

SELECT pg_catalog.setval('gateway.parked_counter', 1, true);

SELECT pg_catalog.setval('gateway.replay_jobs_id_seq', 1, false);

ALTER TABLE ONLY gateway.audit
    ADD CONSTRAINT audit_pkey PRIMARY KEY (id);

ALTER TABLE ONLY gateway.causes
    ADD CONSTRAINT causes_pkey PRIMARY KEY (id);

ALTER TABLE ONLY gateway.dedupe_claims
    ADD CONSTRAINT dedupe_claims_pkey PRIMARY KEY (key);

ALTER TABLE ONLY gateway.identity
    ADD CONSTRAINT identity_pkey PRIMARY KEY (id);

ALTER TABLE ONLY gateway.incidents
    ADD CONSTRAINT incidents_pkey PRIMARY KEY (id);

ALTER TABLE ONLY gateway.known_routes
    ADD CONSTRAINT known_routes_pkey PRIMARY KEY (route);

ALTER TABLE ONLY gateway.leases
    ADD CONSTRAINT leases_name_epoch_key UNIQUE (name, epoch);

ALTER TABLE ONLY gateway.leases
    ADD CONSTRAINT leases_pkey PRIMARY KEY (name);

ALTER TABLE ONLY gateway.migrations
    ADD CONSTRAINT migrations_pkey PRIMARY KEY (name);

ALTER TABLE ONLY gateway.notifications
    ADD CONSTRAINT notifications_pkey PRIMARY KEY (id);

ALTER TABLE ONLY gateway.ordered_intake
    ADD CONSTRAINT ordered_intake_pkey PRIMARY KEY (route);

ALTER TABLE ONLY gateway.ordered_keys
    ADD CONSTRAINT ordered_keys_pkey PRIMARY KEY (key);

ALTER TABLE ONLY gateway.ordered_messages
    ADD CONSTRAINT ordered_messages_pkey PRIMARY KEY (key, "position");

ALTER TABLE ONLY gateway.parked_copies
    ADD CONSTRAINT parked_copies_pkey PRIMARY KEY (id);

ALTER TABLE ONLY gateway.parked_copies
    ADD CONSTRAINT parked_copies_seq_deliveries_key UNIQUE (seq, deliveries);

ALTER TABLE ONLY gateway.parked
    ADD CONSTRAINT parked_id_key UNIQUE (id);

ALTER TABLE ONLY gateway.parked
    ADD CONSTRAINT parked_pkey PRIMARY KEY (seq);

ALTER TABLE ONLY gateway.pauses
    ADD CONSTRAINT pauses_pkey PRIMARY KEY (route);

ALTER TABLE ONLY gateway.replay_items
    ADD CONSTRAINT replay_items_pkey PRIMARY KEY (job, seq);

ALTER TABLE ONLY gateway.replay_jobs
    ADD CONSTRAINT replay_jobs_pkey PRIMARY KEY (id);

ALTER TABLE ONLY gateway.route_samples
    ADD CONSTRAINT route_samples_pkey PRIMARY KEY (at, route);

ALTER TABLE ONLY gateway.search_backlog
    ADD CONSTRAINT search_backlog_pkey PRIMARY KEY (seq);

ALTER TABLE ONLY gateway.search_words
    ADD CONSTRAINT search_words_pkey PRIMARY KEY (seq);

ALTER TABLE ONLY gateway.sensitive_paths
    ADD CONSTRAINT sensitive_paths_pkey PRIMARY KEY (route);

ALTER TABLE ONLY gateway.watch
    ADD CONSTRAINT watch_pkey PRIMARY KEY (single);

ALTER TABLE ONLY gateway.workers
    ADD CONSTRAINT workers_pkey PRIMARY KEY (id);

CREATE INDEX audit_subject_id_idx ON gateway.audit USING btree (subject, id);

CREATE INDEX dedupe_claims_purge_at_idx ON gateway.dedupe_claims USING btree (purge_at);

CREATE UNIQUE INDEX incidents_key_idx ON gateway.incidents USING btree (key) WHERE (state <> 'resolved'::text);

CREATE INDEX incidents_silenced_until_idx ON gateway.incidents USING btree (silenced_until) WHERE (silenced_until IS NOT NULL);

CREATE INDEX incidents_started_at_idx ON gateway.incidents USING btree (started_at);

CREATE INDEX journal_business_id_at_idx ON gateway.journal USING btree (business_id, at) WHERE (business_id IS NOT NULL);

CREATE INDEX journal_correlation_id_at_idx ON gateway.journal USING btree (correlation_id, at) WHERE (correlation_id IS NOT NULL);

CREATE INDEX journal_keep_until_idx ON gateway.journal USING btree (keep_until);

CREATE INDEX journal_message_id_at_idx ON gateway.journal USING btree (message_id, at) WHERE (message_id IS NOT NULL);

CREATE INDEX notifications_incident_channel_id_idx ON gateway.notifications USING btree (incident, channel, id);

CREATE INDEX notifications_next_at_idx ON gateway.notifications USING btree (next_at) WHERE (state = 'waiting'::text);

CREATE INDEX ordered_keys_due ON gateway.ordered_keys USING btree (route, due_at);

CREATE INDEX ordered_messages_business_id_idx ON gateway.ordered_messages USING btree (business_id COLLATE "C") WHERE (business_id IS NOT NULL);

CREATE INDEX ordered_messages_correlation_id_idx ON gateway.ordered_messages USING btree (correlation_id COLLATE "C") WHERE (correlation_id IS NOT NULL);

CREATE INDEX ordered_messages_message_id_idx ON gateway.ordered_messages USING btree (message_id COLLATE "C");

CREATE INDEX parked_business_id_idx ON gateway.parked USING btree (business_id) WHERE (business_id IS NOT NULL);

CREATE INDEX parked_cause_state_seen_expr_seq_idx ON gateway.parked USING btree (cause, state, seen, ((seq + 0))) INCLUDE (seq);

CREATE INDEX parked_correlation_id_idx ON gateway.parked USING btree (correlation_id) WHERE (correlation_id IS NOT NULL);

CREATE INDEX parked_fingerprint_deliveries_idx ON gateway.parked USING btree (fingerprint, deliveries);

CREATE INDEX parked_message_id_idx ON gateway.parked USING btree (message_id) WHERE (message_id IS NOT NULL);

CREATE INDEX parked_state_closed_at_idx ON gateway.parked USING btree (state, closed_at) WHERE (closed_at IS NOT NULL);

CREATE INDEX replay_jobs_id_idx ON gateway.replay_jobs USING btree (id) WHERE (finished_at IS NULL);

CREATE INDEX search_words_words_idx ON gateway.search_words USING gin (words);

CREATE TRIGGER deleted AFTER DELETE ON gateway.parked REFERENCING OLD TABLE AS old_rows FOR EACH STATEMENT EXECUTE FUNCTION gateway.track_parked();

CREATE TRIGGER inserted AFTER INSERT ON gateway.parked REFERENCING NEW TABLE AS new_rows FOR EACH STATEMENT EXECUTE FUNCTION gateway.track_parked();

CREATE TRIGGER updated AFTER UPDATE ON gateway.parked REFERENCING OLD TABLE AS old_rows NEW TABLE AS new_rows FOR EACH STATEMENT EXECUTE FUNCTION gateway.track_parked();

ALTER TABLE ONLY gateway.notifications
    ADD CONSTRAINT notifications_incident_fkey FOREIGN KEY (incident) REFERENCES gateway.incidents(id) ON DELETE CASCADE;
