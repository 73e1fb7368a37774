-- Times in seconds since the epoch are the workers'; who is alive is decided by this server's clock.

-- Each worker's latest report. The row with the empty id holds the counts of workers long gone.
CREATE TABLE {schema}.workers (
    id text PRIMARY KEY,
    seen_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    stopped boolean NOT NULL DEFAULT false,
    routes text[] NOT NULL DEFAULT '{}',
    report bytea NOT NULL
) WITH (fillfactor = 20);

-- One row: what the worker that holds the alerting lease has measured, and must hand to the next.
CREATE TABLE {schema}.watch (
    single boolean PRIMARY KEY DEFAULT true CHECK (single),
    survey bytea,
    memory bytea
) WITH (fillfactor = 20);
INSERT INTO {schema}.watch DEFAULT VALUES;

-- The last hour, for charts and for the conditions that look at a window.
CREATE TABLE {schema}.route_samples (
    at float8 NOT NULL,
    route text NOT NULL,
    sample bytea NOT NULL,
    PRIMARY KEY (at, route)
);

CREATE TABLE {schema}.incidents (
    id text PRIMARY KEY,
    key text NOT NULL,
    -- `pending` has not lasted long enough to be told of, and is deleted if it never does.
    state text NOT NULL CHECK (state IN ('pending', 'open', 'resolved')),
    started_at float8 NOT NULL,
    resolved_at float8,
    record bytea NOT NULL,
    -- Operators write these, and the alerting job only reads them.
    acknowledged_by text,
    acknowledged_at float8,
    silenced_by text,
    silenced_until float8
);
CREATE UNIQUE INDEX ON {schema}.incidents (key) WHERE state <> 'resolved';
CREATE INDEX ON {schema}.incidents (started_at);
CREATE INDEX ON {schema}.incidents (silenced_until) WHERE silenced_until IS NOT NULL;

-- Written with the change that they tell of, and sent afterwards.
CREATE TABLE {schema}.notifications (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    incident text NOT NULL REFERENCES {schema}.incidents ON DELETE CASCADE,
    channel text NOT NULL,
    event text NOT NULL,
    alert bytea NOT NULL,
    state text NOT NULL DEFAULT 'waiting' CHECK (state IN ('waiting', 'sent', 'dropped')),
    created_at timestamptz NOT NULL DEFAULT now(),
    next_at timestamptz NOT NULL DEFAULT now(),
    sent_at timestamptz,
    attempts integer NOT NULL DEFAULT 0,
    error text
);
CREATE INDEX ON {schema}.notifications (incident, channel, id);
CREATE INDEX ON {schema}.notifications (next_at) WHERE state = 'waiting';
