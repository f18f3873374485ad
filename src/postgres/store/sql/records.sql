-- Layout 1, second part: records and their claims.

-- A row with no head is a claim on a key that has no record.
CREATE TABLE {schema}.records (
    owner bigint NOT NULL DEFAULT 0,
    fence bigint NOT NULL DEFAULT 0,
    space bytea NOT NULL,
    id bytea NOT NULL,
    head bytea,
    state bytea,
    data bytea,
    PRIMARY KEY (space, id)
) WITH (fillfactor = 70);
CREATE INDEX records_only_claimed ON {schema}.records (owner) WHERE head IS NULL;

-- Applies the operations of many batches, and answers with the positions of those that it refused.
-- The rest of a refused batch is skipped, so whatever can be refused comes first in its batch.
-- An operation with the fence 0 is unconditional.
CREATE PROCEDURE {schema}.write_records(
    me bigint, line bigint, turn bigint,
    batches bigint[], verbs text[], fences bigint[],
    spaces bytea[], ids bytea[], heads bytea[], states bytea[], datas bytea[],
    INOUT answer bigint[] DEFAULT NULL
) LANGUAGE plpgsql AS $$
DECLARE
    op record;
    refused_batch bigint := -1;
    holder bigint;
BEGIN
    CALL {schema}.enter();
    answer := {schema}.take_turn(me, line, turn);
    IF answer IS NOT NULL THEN RETURN; END IF;
    answer := '{}';
    -- Two commits that claim the same keys in different orders would deadlock on the rows.
    IF 'claim' = ANY (verbs) THEN
        PERFORM pg_advisory_xact_lock(hashtext('{schema}.records'), bucket) FROM (
            SELECT DISTINCT hashtext(encode(id, 'hex')) & 1023 AS bucket
            FROM unnest(verbs, ids) AS o (verb, id) WHERE verb = 'claim' ORDER BY bucket) b;
    END IF;
    FOR op IN
        SELECT * FROM unnest(batches, verbs, fences, spaces, ids, heads, states, datas)
        WITH ORDINALITY AS o (batch, verb, fence, space, id, head, state, data, position)
    LOOP
        CONTINUE WHEN op.batch = refused_batch;
        CASE op.verb
        WHEN 'update' THEN
            UPDATE {schema}.records r
            SET state = CASE WHEN head IS NOT NULL THEN op.state END,
                data = CASE WHEN head IS NOT NULL THEN coalesce(op.data, r.data) END
            WHERE space = op.space AND id = op.id
                AND (op.fence = 0 OR owner = me AND fence = op.fence);
        WHEN 'start' THEN
            INSERT INTO {schema}.records AS r
            VALUES (me, op.fence, op.space, op.id, op.head, op.state, op.data)
            ON CONFLICT (space, id) DO UPDATE SET owner = me, fence = op.fence,
                head = coalesce(op.head, r.head), state = coalesce(op.state, r.state),
                data = coalesce(op.data, r.data)
            WHERE r.owner = me AND r.fence = op.fence OR r.head IS NULL AND {schema}.lapsed(r.owner);
        WHEN 'release' THEN
            DELETE FROM {schema}.records
            WHERE space = op.space AND id = op.id AND owner = me AND fence = op.fence AND head IS NULL;
            CONTINUE WHEN FOUND;
            UPDATE {schema}.records SET owner = 0
            WHERE space = op.space AND id = op.id AND owner = me AND fence = op.fence;
        WHEN 'replace' THEN
            UPDATE {schema}.records SET head = op.head, state = op.state, data = op.data
            WHERE space = op.space AND id = op.id
                AND (op.fence = 0 OR owner = me AND fence = op.fence)
            RETURNING owner INTO holder;
            IF holder = 0 AND op.head IS NULL THEN
                DELETE FROM {schema}.records WHERE space = op.space AND id = op.id;
            END IF;
        WHEN 'put' THEN
            INSERT INTO {schema}.records VALUES (0, 0, op.space, op.id, op.head, op.state, op.data)
            ON CONFLICT (space, id) DO UPDATE SET head = op.head, state = op.state, data = op.data;
        WHEN 'check' THEN
            PERFORM FROM {schema}.records
            WHERE space = op.space AND id = op.id AND owner = me AND fence = op.fence FOR UPDATE;
        WHEN 'claim' THEN
            -- Looking first leaves the row of a live owner unlocked.
            INSERT INTO {schema}.records AS r SELECT me, op.fence, op.space, op.id
            WHERE NOT EXISTS (
                SELECT FROM {schema}.records
                WHERE space = op.space AND id = op.id AND NOT {schema}.lapsed(owner))
            ON CONFLICT (space, id) DO UPDATE SET owner = me, fence = op.fence
            WHERE {schema}.lapsed(r.owner);
        WHEN 'refuse' THEN
            PERFORM WHERE false;
        END CASE;
        IF NOT FOUND AND op.fence <> 0 THEN
            refused_batch := op.batch;
            answer := answer || (op.position - 1);
        END IF;
    END LOOP;
    IF answer <> '{}' THEN CALL {schema}.end_turn(me, line, answer); END IF;
END $$;
