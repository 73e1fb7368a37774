-- Every route that has run, so that the messages of one that was removed are still found.
CREATE TABLE {schema}.known_routes (
    route text PRIMARY KEY,
    source_queue text NOT NULL,
    bindings jsonb NOT NULL  -- [exchange, key] pairs, for `gateway retire` to undo
);

CREATE TABLE {schema}.pauses (
    route text PRIMARY KEY,
    actor text NOT NULL,
    reason text NOT NULL,
    automatic boolean NOT NULL,            -- by `pause_when`
    since timestamptz NOT NULL DEFAULT now(),
    allowance integer NOT NULL DEFAULT 0,  -- what is left of `resume --batch`
    batch integer NOT NULL DEFAULT 0       -- rises whenever an operator sets the allowance
);
