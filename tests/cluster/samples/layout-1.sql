SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'SQL_ASCII';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
CREATE SCHEMA holdfast;
CREATE PROCEDURE holdfast.add_jobs(IN me bigint, IN line bigint, IN turn bigint, IN my_queue bytea, IN lanes bigint[], IN dues bigint[], IN priorities bigint[], IN pauses boolean[], IN dormancies boolean[], IN kinds bytea[], IN unique_keys bytea[], IN serial_keys bytea[], IN plans bytea[], IN all_notes bytea[], IN payloads bytea[], INOUT answer bigint[] DEFAULT NULL::bigint[])
    LANGUAGE plpgsql
    AS $$
BEGIN
    CALL "holdfast".enter();
    answer := "holdfast".take_turn(me, line, turn);
    IF answer IS NOT NULL THEN RETURN; END IF;
    answer := "holdfast".insert_jobs(my_queue, lanes, dues, priorities, pauses, dormancies, kinds,
        unique_keys, serial_keys, plans, all_notes, payloads);
    CALL "holdfast".end_turn(me, line, answer);
END $$;
CREATE PROCEDURE holdfast.close_session(IN me bigint)
    LANGUAGE plpgsql
    AS $$
BEGIN
    CALL "holdfast".enter();
    DELETE FROM "holdfast".sessions WHERE id = me;
    DELETE FROM "holdfast".receipts WHERE session = me;
END $$;
CREATE PROCEDURE holdfast.edit_job(IN me bigint, IN line bigint, IN turn bigint, IN my_queue bytea, IN job bigint, IN seen_version text, IN seen_running boolean, IN execution bytea, IN new_due bigint, IN new_interruptions bigint, IN new_priority bigint, IN new_failed boolean, IN new_paused boolean, IN new_dormant boolean, IN new_cancelled boolean, IN keeps_key boolean, IN new_plan bytea, IN new_notes bytea, IN new_payload bytea, INOUT answer bigint[] DEFAULT NULL::bigint[])
    LANGUAGE plpgsql
    AS $$
DECLARE
    holder bigint;
BEGIN
    CALL "holdfast".enter();
    answer := "holdfast".take_turn(me, line, turn);
    IF answer IS NOT NULL THEN RETURN; END IF;
    answer := '{}';
    SELECT owner INTO holder FROM "holdfast".jobs
    WHERE id = job AND queue = my_queue AND xmin::text = seen_version FOR UPDATE;
    IF NOT FOUND OR NOT (seen_running OR "holdfast".lapsed(holder)) THEN RETURN; END IF;
    IF execution IS NULL THEN
        UPDATE "holdfast".jobs SET due = new_due, interruptions = new_interruptions,
            priority = new_priority, failed = new_failed, paused = new_paused,
            dormant = new_dormant, cancelled = new_cancelled,
            plan = new_plan, notes = new_notes, payload = new_payload,
            owner = CASE WHEN seen_running THEN owner ELSE 0 END,
            behind = behind OR failed AND serial_key IS NOT NULL,
            unique_key = CASE WHEN keeps_key THEN unique_key END
        WHERE id = job AND queue = my_queue;
    ELSE
        DELETE FROM "holdfast".jobs WHERE id = job AND queue = my_queue;
        INSERT INTO "holdfast".history (queue, size, jobs, executions)
        VALUES (my_queue, 1, ARRAY[job], ARRAY[execution]);
    END IF;
    answer := ARRAY[job];
    CALL "holdfast".end_turn(me, line, answer);
END $$;
CREATE PROCEDURE holdfast.end_turn(IN me bigint, IN my_line bigint, IN my_answer bigint[])
    LANGUAGE plpgsql
    AS $$
BEGIN
    UPDATE "holdfast".receipts SET answer = my_answer WHERE session = me AND line = my_line;
END $$;
CREATE PROCEDURE holdfast.enter()
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        COMMIT;
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    END IF;
    PERFORM set_config('lock_timeout', '3s', true),
        set_config('plan_cache_mode', 'force_generic_plan', true),
        set_config('jit', 'off', true),
        set_config('enable_seqscan', 'off', true),
        set_config('enable_bitmapscan', 'off', true),
        set_config('enable_hashjoin', 'off', true),
        set_config('enable_mergejoin', 'off', true),
        set_config('enable_material', 'off', true),
        set_config('enable_sort', 'off', true);
END $$;
CREATE PROCEDURE holdfast.exchange(IN me bigint, IN line bigint, IN turn bigint, IN my_queue bytea, IN firsts bigint[], IN lasts bigint[], IN removed_fences bigint[], IN verbs text[], IN ids bigint[], IN fences bigint[], IN dues bigint[], IN priorities bigint[], IN dormancies boolean[], IN all_notes bytea[], IN executed bigint[], IN executions bytea[], IN keep bigint, IN moment bigint, IN most bigint, IN lanes bigint[], IN caps bigint[], INOUT answer bigint[] DEFAULT NULL::bigint[])
    LANGUAGE plpgsql
    AS $$
DECLARE
    refused bigint[];
    leased bigint[] := '{}';
    next_due bigint;
BEGIN
    CALL "holdfast".enter();
    answer := "holdfast".take_turn(me, line, turn);
    IF answer IS NOT NULL THEN RETURN; END IF;
    refused := "holdfast".settle(me, my_queue, firsts, lasts, removed_fences, verbs, ids, fences,
        dues, priorities, dormancies, all_notes);
    IF refused <> '{}' THEN
        SELECT array_agg(job), array_agg(execution) INTO executed, executions
        FROM unnest(executed, executions) AS e (job, execution) WHERE job <> ALL (refused);
    END IF;
    IF executed <> '{}' THEN
        INSERT INTO "holdfast".history (queue, size, jobs, executions)
        VALUES (my_queue, cardinality(executed), executed, executions);
    END IF;
    IF keep IS NOT NULL THEN
        DELETE FROM "holdfast".history WHERE queue = my_queue AND id = ANY (ARRAY(
            SELECT id FROM "holdfast".history WHERE queue = my_queue AND id <= (
                SELECT id FROM (
                    SELECT id, sum(size) OVER (ORDER BY id DESC) - size AS newer
                    FROM "holdfast".history WHERE queue = my_queue) h
                WHERE newer >= keep LIMIT 1)
            FOR UPDATE SKIP LOCKED));
    END IF;
    IF most > 0 AND NOT EXISTS (SELECT FROM "holdfast".paused_queues WHERE queue = my_queue) THEN
        CALL "holdfast".pass_turns(my_queue);
        leased := "holdfast".lease(me, moment, most, lanes, caps);
    END IF;
    IF cardinality(leased) < most THEN
        SELECT min(first.due) INTO next_due
        FROM unnest(lanes) AS l, generate_series(0, 2) AS p, LATERAL (
            SELECT due FROM "holdfast".jobs
            WHERE priority = p AND lane = l AND due > moment AND NOT (failed OR paused OR behind)
            ORDER BY due LIMIT 1) first;
    END IF;
    answer := ARRAY[coalesce(next_due, -1), cardinality(refused)] || refused || leased;
    CALL "holdfast".end_turn(me, line, answer);
END $$;
CREATE PROCEDURE holdfast.import_jobs(IN me bigint, IN line bigint, IN turn bigint, IN my_queue bytea, IN lanes bigint[], IN dues bigint[], IN priorities bigint[], IN pauses boolean[], IN dormancies boolean[], IN kinds bytea[], IN unique_keys bytea[], IN serial_keys bytea[], IN plans bytea[], IN all_notes bytea[], IN payloads bytea[], IN ids bigint[], IN failures boolean[], IN cancels boolean[], IN all_interruptions bigint[], INOUT answer bigint[] DEFAULT '{}'::bigint[])
    LANGUAGE plpgsql
    AS $$
BEGIN
    CALL "holdfast".enter();
    IF "holdfast".take_turn(me, line, turn) IS NOT NULL THEN RETURN; END IF;
    -- Setting the sequence to its own value could take it back past ids that others just drew.
    PERFORM setval('"holdfast".job_ids', max(id)) FROM unnest(ids) AS id
    HAVING max(id) > (SELECT nextval('"holdfast".job_ids'));
    INSERT INTO "holdfast".jobs (queue, behind, serial_key, id, lane, due, priority, paused, dormant,
        kind, unique_key, plan, notes, payload, failed, cancelled, interruptions)
    SELECT my_queue, j.serial_key IS NOT NULL, j.*
    FROM unnest(serial_keys, ids, lanes, dues, priorities, pauses, dormancies, kinds, unique_keys,
        plans, all_notes, payloads, failures, cancels, all_interruptions) AS j (serial_key)
    ON CONFLICT DO NOTHING;
    CALL "holdfast".stir_keys(my_queue, serial_keys);
END $$;
CREATE FUNCTION holdfast.insert_jobs(my_queue bytea, lanes bigint[], dues bigint[], priorities bigint[], pauses boolean[], dormancies boolean[], kinds bytea[], unique_keys bytea[], serial_keys bytea[], plans bytea[], all_notes bytea[], payloads bytea[]) RETURNS bigint[]
    LANGUAGE plpgsql
    SET lock_timeout TO '3s'
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
DECLARE
    answer bigint[] := ARRAY(
        SELECT nextval('"holdfast".job_ids') FROM generate_series(1, cardinality(lanes)));
    i int;
    holder bigint;
BEGIN
    INSERT INTO "holdfast".jobs (queue, behind, id, lane, due, priority, paused, dormant, kind,
        unique_key, serial_key, plan, notes, payload)
    SELECT my_queue, j.serial_key IS NOT NULL, j.*
    FROM unnest(answer, lanes, dues, priorities, pauses, dormancies, kinds, unique_keys,
        serial_keys, plans, all_notes, payloads)
        AS j (id, lane, due, priority, paused, dormant, kind, unique_key, serial_key)
    WHERE j.unique_key IS NULL;
    -- Taking keys in one order keeps two batches from deadlocking.
    FOR i IN
        SELECT n FROM unnest(lanes, unique_keys) WITH ORDINALITY AS j (lane, key, n)
        WHERE key IS NOT NULL ORDER BY lane, key, n
    LOOP
        LOOP
            INSERT INTO "holdfast".jobs (queue, behind, id, lane, due, priority, paused, dormant, kind,
                unique_key, serial_key, plan, notes, payload)
            VALUES (my_queue, serial_keys[i] IS NOT NULL, answer[i], lanes[i], dues[i],
                priorities[i], pauses[i], dormancies[i], kinds[i], unique_keys[i], serial_keys[i],
                plans[i], all_notes[i], payloads[i])
            ON CONFLICT (lane, unique_key) WHERE unique_key IS NOT NULL DO NOTHING;
            EXIT WHEN FOUND;
            SELECT id INTO holder FROM "holdfast".jobs
            WHERE lane = lanes[i] AND unique_key = unique_keys[i];
            CONTINUE WHEN NOT FOUND;
            answer[i] := -holder;
            EXIT;
        END LOOP;
    END LOOP;
    CALL "holdfast".stir_keys(my_queue, serial_keys);
    RETURN answer;
END $$;
CREATE FUNCTION holdfast.lapsed(owner bigint) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
BEGIN
    DELETE FROM "holdfast".sessions WHERE id = (
        SELECT id FROM "holdfast".sessions
        WHERE id = owner AND expires <= clock_timestamp() FOR UPDATE SKIP LOCKED);
    RETURN NOT EXISTS (SELECT FROM "holdfast".sessions WHERE id = owner);
END $$;
CREATE FUNCTION holdfast.leasable(my_lane bigint, moment bigint) RETURNS TABLE(place tid, priority bigint, due bigint, id bigint)
    LANGUAGE sql STABLE
    AS $$
    SELECT ctid, priority, due, id FROM "holdfast".jobs
    WHERE priority = ANY ('{0,1,2}') AND lane = my_lane AND due <= moment
        AND NOT (failed OR paused OR behind)
        AND (owner = 0 OR owner NOT IN (TABLE "holdfast".alive))
$$;
CREATE FUNCTION holdfast.lease(me bigint, moment bigint, most bigint, lanes bigint[], caps bigint[]) RETURNS bigint[]
    LANGUAGE plpgsql
    AS $$
DECLARE
    leased bigint[] := '{}';
    taken bigint[];
    share record;
    expected bigint := 0;
BEGIN
    IF cardinality(lanes) = 1 THEN
        RETURN "holdfast".lease_lane(me, lanes[1], moment, least(most, caps[1]));
    END IF;
    -- Counting each lane's share of the best jobs first means that no row is locked and then left.
    FOR share IN
        SELECT n::int, count(*) AS jobs FROM (
            SELECT n FROM unnest(lanes, caps) WITH ORDINALITY AS l (lane, cap, n), LATERAL (
                SELECT * FROM "holdfast".leasable(lane, moment)
                ORDER BY priority, due, id LIMIT least(cap, most)) j
            ORDER BY priority, due, id LIMIT most) best
        GROUP BY n
    LOOP
        taken := "holdfast".lease_lane(me, lanes[share.n], moment, share.jobs);
        leased := leased || taken;
        caps[share.n] := caps[share.n] - cardinality(taken);
        expected := expected + share.jobs;
    END LOOP;
    -- Another process took some of them meanwhile, so any lane may fill the gap.
    FOR n IN 1..cardinality(lanes) LOOP
        EXIT WHEN cardinality(leased) >= expected;
        leased := leased || "holdfast".lease_lane(
            me, lanes[n], moment, least(caps[n], most - cardinality(leased)));
    END LOOP;
    RETURN leased;
END $$;
CREATE FUNCTION holdfast.lease_lane(me bigint, my_lane bigint, moment bigint, most bigint) RETURNS bigint[]
    LANGUAGE plpgsql
    AS $$
DECLARE
    places tid[] := ARRAY(
        SELECT ctid FROM "holdfast".jobs
        WHERE priority = ANY ('{0,1,2}') AND lane = my_lane AND due <= moment
            AND NOT (failed OR paused OR behind)
            AND (owner = 0 OR owner NOT IN (TABLE "holdfast".alive) AND "holdfast".lapsed(owner))
        ORDER BY priority, due, id LIMIT most FOR UPDATE SKIP LOCKED);
    leased bigint[];
BEGIN
    WITH taken AS (
        UPDATE "holdfast".jobs
        SET owner = me, fence = fence + 1, interruptions = interruptions + (owner <> 0)::int
        WHERE ctid = ANY (places) RETURNING id)
    SELECT coalesce(array_agg(id), '{}') INTO leased FROM taken;
    RETURN leased;
END $$;
CREATE PROCEDURE holdfast.open_session(IN me bigint, IN lease_micros bigint)
    LANGUAGE plpgsql
    AS $$
BEGIN
    CALL "holdfast".enter();
    INSERT INTO "holdfast".sessions
    VALUES (me, clock_timestamp() + lease_micros * interval '1 microsecond')
    ON CONFLICT DO NOTHING;
END $$;
CREATE PROCEDURE holdfast.pass_turns(IN my_queue bytea)
    LANGUAGE plpgsql
    AS $$
DECLARE
    key bytea;
    oldest bigint;
    holder bigint;
BEGIN
    PERFORM FROM "holdfast".stirred WHERE queue = my_queue LIMIT 1;
    IF NOT FOUND THEN RETURN; END IF;
    -- A cast to text would follow each connection's bytea_output, and so name different locks.
    PERFORM pg_advisory_xact_lock(hashtext('"holdfast".stirred'), hashtext(encode(my_queue, 'hex')));
    FOR key IN
        WITH seen AS (
            DELETE FROM "holdfast".stirred WHERE queue = my_queue AND id = ANY (ARRAY(
                SELECT id FROM "holdfast".stirred WHERE queue = my_queue ORDER BY id LIMIT 10000))
            RETURNING serial_key)
        SELECT DISTINCT serial_key FROM seen
    LOOP
        SELECT id INTO oldest FROM "holdfast".jobs
        WHERE queue = my_queue AND serial_key = key AND NOT failed AND behind
        ORDER BY queue, serial_key, behind, id LIMIT 1;
        CONTINUE WHEN oldest IS NULL;
        SELECT id INTO holder FROM "holdfast".jobs
        WHERE queue = my_queue AND serial_key = key AND NOT failed AND NOT behind
        ORDER BY queue, serial_key, behind, id LIMIT 1;
        IF holder IS NOT NULL THEN
            CONTINUE WHEN holder < oldest;
            UPDATE "holdfast".jobs SET behind = true
            WHERE id = holder AND queue = my_queue AND owner = 0 AND interruptions = 0;
            CONTINUE WHEN NOT FOUND;
        END IF;
        UPDATE "holdfast".jobs SET behind = false WHERE id = oldest AND queue = my_queue;
    END LOOP;
END $$;
CREATE PROCEDURE holdfast.pause_queue(IN me bigint, IN line bigint, IN turn bigint, IN my_queue bytea, IN pause boolean, INOUT answer bigint[] DEFAULT '{}'::bigint[])
    LANGUAGE plpgsql
    AS $$
BEGIN
    CALL "holdfast".enter();
    IF "holdfast".take_turn(me, line, turn) IS NOT NULL THEN
        RETURN;
    ELSIF pause THEN
        INSERT INTO "holdfast".paused_queues VALUES (my_queue) ON CONFLICT DO NOTHING;
    ELSE
        DELETE FROM "holdfast".paused_queues WHERE queue = my_queue;
    END IF;
END $$;
CREATE PROCEDURE holdfast.renew_session(IN me bigint, IN lease_micros bigint)
    LANGUAGE plpgsql
    AS $$
BEGIN
    CALL "holdfast".enter();
    UPDATE "holdfast".sessions
    SET expires = clock_timestamp() + lease_micros * interval '1 microsecond'
    WHERE id = me AND expires > clock_timestamp();
    IF NOT FOUND THEN
        RAISE 'the lease of this process has lapsed' USING ERRCODE = 'HF001';
    END IF;
END $$;
CREATE FUNCTION holdfast.settle(me bigint, my_queue bytea, firsts bigint[], lasts bigint[], removed_fences bigint[], verbs text[], ids bigint[], fences bigint[], dues bigint[], priorities bigint[], dormancies boolean[], all_notes bytea[]) RETURNS bigint[]
    LANGUAGE plpgsql
    AS $$
DECLARE
    s record;
    refused bigint[] := '{}';
    gone bigint[];
BEGIN
    FOR s IN
        SELECT * FROM unnest(verbs, ids, fences, dues, priorities, dormancies, all_notes)
        AS s (verb, id, fence, due, priority, dormant, notes)
    LOOP
        UPDATE "holdfast".jobs j SET
            owner = CASE s.verb WHEN 'note' THEN me WHEN 'abandon' THEN -1 ELSE 0 END,
            failed = s.verb = 'fail',
            unique_key = CASE WHEN s.verb <> 'fail' THEN unique_key END,
            interruptions = CASE WHEN s.verb IN ('again', 'fail') THEN 0 ELSE interruptions END,
            due = CASE WHEN s.verb = 'again' AND cancelled THEN 0 ELSE coalesce(s.due, j.due) END,
            priority = coalesce(s.priority, j.priority),
            dormant = coalesce(s.dormant, j.dormant),
            notes = coalesce(s.notes, j.notes)
        WHERE id = s.id AND queue = my_queue AND owner = me AND fence = s.fence;
        IF NOT FOUND THEN refused := refused || s.id; END IF;
    END LOOP;
    -- Jobs that were added together mostly end together, and a stretch of ids is one index scan.
    -- The queue is hidden from the index, or a plan made for an empty table would scan all of it.
    WITH deleted AS (
        DELETE FROM "holdfast".jobs j USING unnest(firsts, lasts, removed_fences)
            AS r (first, last, fence)
        WHERE j.id BETWEEN r.first AND r.last
            AND (j.queue = my_queue) IS TRUE AND j.owner = me AND j.fence = r.fence
        RETURNING j.id)
    SELECT coalesce(array_agg(id), '{}') INTO gone FROM deleted;
    IF cardinality(gone) <> (SELECT sum(last - first + 1) FROM unnest(firsts, lasts) r (first, last))
    THEN
        refused := refused || ARRAY(
            SELECT generate_series(first, last) FROM unnest(firsts, lasts) AS r (first, last)
            EXCEPT ALL SELECT unnest(gone));
    END IF;
    RETURN refused;
END $$;
CREATE FUNCTION holdfast.stir() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
BEGIN
    INSERT INTO "holdfast".stirred (queue, serial_key) VALUES (OLD.queue, OLD.serial_key);
    RETURN NULL;
END $$;
CREATE PROCEDURE holdfast.stir_keys(IN my_queue bytea, IN serial_keys bytea[])
    LANGUAGE plpgsql
    AS $$
BEGIN
    INSERT INTO "holdfast".stirred (queue, serial_key)
    SELECT DISTINCT my_queue, key FROM unnest(serial_keys) AS key WHERE key IS NOT NULL;
END $$;
CREATE PROCEDURE holdfast.sweep()
    LANGUAGE plpgsql
    AS $$
BEGIN
    CALL "holdfast".enter();
    DELETE FROM "holdfast".records WHERE (space, id) IN (
        SELECT space, id FROM "holdfast".records
        WHERE head IS NULL AND "holdfast".lapsed(owner) FOR UPDATE SKIP LOCKED);
    DELETE FROM "holdfast".receipts WHERE (session, line) IN (
        SELECT session, line FROM "holdfast".receipts
        WHERE written < now() - interval '1 day' AND session NOT IN (TABLE "holdfast".alive)
        FOR UPDATE SKIP LOCKED);
    PERFORM "holdfast".lapsed(id) FROM "holdfast".sessions WHERE expires <= now();
END $$;
CREATE FUNCTION holdfast.take_turn(me bigint, my_line bigint, my_turn bigint) RETURNS bigint[]
    LANGUAGE plpgsql
    AS $$
BEGIN
    INSERT INTO "holdfast".receipts AS r VALUES (me, my_line, my_turn)
    ON CONFLICT (session, line) DO UPDATE SET turn = my_turn, answer = '{}', written = now()
    WHERE r.turn < my_turn;
    IF NOT FOUND THEN
        RETURN (SELECT answer FROM "holdfast".receipts WHERE session = me AND line = my_line);
    END IF;
    PERFORM FROM "holdfast".sessions WHERE id = me AND expires > clock_timestamp();
    IF NOT FOUND THEN
        RAISE 'the lease of this process has lapsed' USING ERRCODE = 'HF001';
    END IF;
    RETURN NULL;
END $$;
CREATE PROCEDURE holdfast.write_records(IN me bigint, IN line bigint, IN turn bigint, IN batches bigint[], IN verbs text[], IN fences bigint[], IN spaces bytea[], IN ids bytea[], IN heads bytea[], IN states bytea[], IN datas bytea[], INOUT answer bigint[] DEFAULT NULL::bigint[])
    LANGUAGE plpgsql
    AS $$
DECLARE
    op record;
    refused_batch bigint := -1;
    holder bigint;
BEGIN
    CALL "holdfast".enter();
    answer := "holdfast".take_turn(me, line, turn);
    IF answer IS NOT NULL THEN RETURN; END IF;
    answer := '{}';
    -- Two commits that claim the same keys in different orders would deadlock on the rows.
    IF 'claim' = ANY (verbs) THEN
        PERFORM pg_advisory_xact_lock(hashtext('"holdfast".records'), bucket) FROM (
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
            UPDATE "holdfast".records r
            SET state = CASE WHEN head IS NOT NULL THEN op.state END,
                data = CASE WHEN head IS NOT NULL THEN coalesce(op.data, r.data) END
            WHERE space = op.space AND id = op.id
                AND (op.fence = 0 OR owner = me AND fence = op.fence);
        WHEN 'start' THEN
            INSERT INTO "holdfast".records AS r
            VALUES (me, op.fence, op.space, op.id, op.head, op.state, op.data)
            ON CONFLICT (space, id) DO UPDATE SET owner = me, fence = op.fence,
                head = coalesce(op.head, r.head), state = coalesce(op.state, r.state),
                data = coalesce(op.data, r.data)
            WHERE r.owner = me AND r.fence = op.fence OR r.head IS NULL AND "holdfast".lapsed(r.owner);
        WHEN 'release' THEN
            DELETE FROM "holdfast".records
            WHERE space = op.space AND id = op.id AND owner = me AND fence = op.fence AND head IS NULL;
            CONTINUE WHEN FOUND;
            UPDATE "holdfast".records SET owner = 0
            WHERE space = op.space AND id = op.id AND owner = me AND fence = op.fence;
        WHEN 'replace' THEN
            UPDATE "holdfast".records SET head = op.head, state = op.state, data = op.data
            WHERE space = op.space AND id = op.id
                AND (op.fence = 0 OR owner = me AND fence = op.fence)
            RETURNING owner INTO holder;
            IF holder = 0 AND op.head IS NULL THEN
                DELETE FROM "holdfast".records WHERE space = op.space AND id = op.id;
            END IF;
        WHEN 'put' THEN
            INSERT INTO "holdfast".records VALUES (0, 0, op.space, op.id, op.head, op.state, op.data)
            ON CONFLICT (space, id) DO UPDATE SET head = op.head, state = op.state, data = op.data;
        WHEN 'check' THEN
            PERFORM FROM "holdfast".records
            WHERE space = op.space AND id = op.id AND owner = me AND fence = op.fence FOR UPDATE;
        WHEN 'claim' THEN
            -- Looking first leaves the row of a live owner unlocked.
            INSERT INTO "holdfast".records AS r SELECT me, op.fence, op.space, op.id
            WHERE NOT EXISTS (
                SELECT FROM "holdfast".records
                WHERE space = op.space AND id = op.id AND NOT "holdfast".lapsed(owner))
            ON CONFLICT (space, id) DO UPDATE SET owner = me, fence = op.fence
            WHERE "holdfast".lapsed(r.owner);
        WHEN 'refuse' THEN
            PERFORM WHERE false;
        END CASE;
        IF NOT FOUND AND op.fence <> 0 THEN
            refused_batch := op.batch;
            answer := answer || (op.position - 1);
        END IF;
    END LOOP;
    IF answer <> '{}' THEN CALL "holdfast".end_turn(me, line, answer); END IF;
END $$;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE holdfast.sessions (
    id bigint NOT NULL,
    expires timestamp with time zone NOT NULL
)
WITH (fillfactor='50');
CREATE VIEW holdfast.alive AS
 SELECT sessions.id
   FROM holdfast.sessions
  WHERE (sessions.expires > statement_timestamp());
CREATE TABLE holdfast.history (
    id bigint NOT NULL,
    queue bytea NOT NULL,
    size bigint NOT NULL,
    jobs bigint[] NOT NULL,
    executions bytea[] NOT NULL
);
ALTER TABLE ONLY holdfast.history ALTER COLUMN jobs SET STORAGE EXTERNAL;
ALTER TABLE ONLY holdfast.history ALTER COLUMN executions SET STORAGE EXTERNAL;
ALTER TABLE holdfast.history ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME holdfast.history_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE SEQUENCE holdfast.job_ids
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
CREATE TABLE holdfast.jobs (
    id bigint NOT NULL,
    lane bigint NOT NULL,
    due bigint NOT NULL,
    owner bigint DEFAULT 0 NOT NULL,
    fence bigint DEFAULT 0 NOT NULL,
    interruptions bigint DEFAULT 0 NOT NULL,
    priority bigint NOT NULL,
    failed boolean DEFAULT false NOT NULL,
    paused boolean NOT NULL,
    behind boolean NOT NULL,
    dormant boolean NOT NULL,
    cancelled boolean DEFAULT false NOT NULL,
    queue bytea NOT NULL,
    kind bytea NOT NULL,
    unique_key bytea,
    serial_key bytea,
    plan bytea NOT NULL,
    notes bytea NOT NULL,
    payload bytea NOT NULL
)
WITH (fillfactor='48', autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='10000');
CREATE FUNCTION holdfast.leased(my_queue bytea, firsts bigint[], lasts bigint[], me bigint) RETURNS SETOF holdfast.jobs
    LANGUAGE sql STABLE
    SET jit TO 'off'
    AS $$
    SELECT j.* FROM unnest(firsts, lasts) AS r (first, last), LATERAL (
        SELECT * FROM "holdfast".jobs
        WHERE queue = my_queue AND id BETWEEN first AND last AND owner = me
        ORDER BY id OFFSET 0) j
$$;
CREATE TABLE holdfast.layout (
    version integer NOT NULL,
    identity uuid NOT NULL
);
CREATE TABLE holdfast.paused_queues (
    queue bytea NOT NULL
);
CREATE TABLE holdfast.receipts (
    session bigint NOT NULL,
    line bigint NOT NULL,
    turn bigint NOT NULL,
    answer bigint[] DEFAULT '{}'::bigint[] NOT NULL,
    written timestamp with time zone DEFAULT now() NOT NULL
)
WITH (fillfactor='50');
ALTER TABLE ONLY holdfast.receipts ALTER COLUMN answer SET STORAGE EXTERNAL;
CREATE TABLE holdfast.records (
    owner bigint DEFAULT 0 NOT NULL,
    fence bigint DEFAULT 0 NOT NULL,
    space bytea NOT NULL,
    id bytea NOT NULL,
    head bytea,
    state bytea,
    data bytea
)
WITH (fillfactor='70');
CREATE TABLE holdfast.stirred (
    id bigint NOT NULL,
    queue bytea NOT NULL,
    serial_key bytea NOT NULL
);
ALTER TABLE holdfast.stirred ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME holdfast.stirred_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
INSERT INTO holdfast.history OVERRIDING SYSTEM VALUE VALUES (1, '\x64656661756c74', 1, '{1}', '{"\\x286a6f623a312c6b696e643a226d61696c222c617474656d70743a312c737461727465643a313630303030303030303334333635312c656e6465643a313630303030303030303334333730332c656e64696e673a53756363656564656429"}');
INSERT INTO holdfast.history OVERRIDING SYSTEM VALUE VALUES (2, '\x64656661756c74', 1, '{2}', '{"\\x286a6f623a322c6b696e643a226d61696c222c617474656d70743a312c737461727465643a313630303030303030303339303233352c656e6465643a313630303030303030303339303333382c656e64696e673a4661696c65642c6572726f723a536f6d6528226e6f20737563682061646472657373222929"}');
INSERT INTO holdfast.jobs VALUES (2, 2504084267582541542, 1600000000362245, 0, 1, 0, 1, true, false, false, false, false, '\x64656661756c74', '\x6d61696c', NULL, NULL, '\x', '\x2874616c6c793a28617474656d7074733a312c6661696c757265733a312c6f7574616765733a302c6f6363757272656e63653a31363030303030303030333632323435292c6572726f723a536f6d6528226e6f20737563682061646472657373222929', '\x2262616422');
INSERT INTO holdfast.jobs VALUES (3, 2504084267582541542, 1600000000701687, 1440214139610926615, 1, 0, 1, false, false, false, false, false, '\x64656661756c74', '\x6d61696c', NULL, NULL, '\x', '\x', '\x227761732072756e6e696e6722');
INSERT INTO holdfast.jobs VALUES (4, 2504084267582541542, 1600000000726197, 0, 0, 0, 1, false, false, false, false, false, '\x64656661756c74', '\x6d61696c', '\x77656c636f6d65', NULL, '\x', '\x', '\x22756e6971756522');
INSERT INTO holdfast.jobs VALUES (5, 2504084267582541542, 1600000000730412, 0, 0, 0, 1, false, false, true, false, false, '\x64656661756c74', '\x6d61696c', NULL, '\x616e6e', '\x', '\x', '\x22666972737422');
INSERT INTO holdfast.jobs VALUES (6, 2504084267582541542, 1600000000738816, 0, 0, 0, 1, false, false, true, false, false, '\x64656661756c74', '\x6d61696c', NULL, '\x616e6e', '\x', '\x', '\x227365636f6e6422');
INSERT INTO holdfast.jobs VALUES (7, 2504084267582541542, 1600000000757461, 0, 0, 0, 0, false, false, false, false, false, '\x64656661756c74', '\x6d61696c', NULL, NULL, '\x', '\x', '\x22757267656e7422');
INSERT INTO holdfast.jobs VALUES (8, 2504084267582541542, 1600000000766464, 0, 0, 0, 1, false, true, false, false, false, '\x64656661756c74', '\x6d61696c', NULL, NULL, '\x', '\x', '\x2270617573656422');
INSERT INTO holdfast.jobs VALUES (9, 2504084267582541542, 1600086400778174, 0, 0, 0, 2, false, false, false, true, false, '\x64656661756c74', '\x6d61696c', '\x30656538316436662d663265622d356632652d623931382d376231376563306263383532', NULL, '\x2872756c653a4576657279283836343030303030303030292c6d69737365643a4f6e636529', '\x', '\x226461696c7922');
INSERT INTO holdfast.layout VALUES (1, 'd063ba3a-8c8c-4157-a00c-db4c7ea36eb4');
INSERT INTO holdfast.receipts VALUES (1440214139610926615, 6376817490473100290, 7, '{-1,0,3}', '2020-09-13 12:26:40+00');
INSERT INTO holdfast.receipts VALUES (1440214139610926615, 4252930254830924964, 1, '{8}', '2020-09-13 12:26:40+00');
INSERT INTO holdfast.receipts VALUES (1440214139610926615, 2016346142683197764, 9, '{9}', '2020-09-13 12:26:40+00');
INSERT INTO holdfast.receipts VALUES (1440214139610926615, 1268477439522936059, 7, '{}', '2020-09-13 12:26:40+00');
INSERT INTO holdfast.records VALUES (0, 0, '\x656e6465643a6f72646572', '\x646f6e65', '\x2872756e3a286e6f6e63653a2263333863633834352d663963332d346266392d393030372d313630623866323064333136222c737461727465643a313630303030303030303738323734342c6f726465723a302c6b657965643a74727565292c76657273696f6e3a312c73746570733a5b2272657365727665222c22636861726765225d29', '\x286f7574636f6d653a537563636573732c6b6565705f756e74696c3a31383434363734343037333730393535313631352c7265636f76657265643a66616c73652c6572726f72733a5b5d29', '\x5b227265736572766564225d');
INSERT INTO holdfast.records VALUES (1440214139610926615, 2, '\x72756e3a6f72646572', '\x696e746572727570746564', '\x2872756e3a286e6f6e63653a2236316334343166662d373930642d343830662d383361332d643636626563306539623462222c737461727465643a313630303030303030303830313433362c6f726465723a312c6b657965643a74727565292c76657273696f6e3a312c73746570733a5b2272657365727665222c22636861726765225d29', '\x2861743a416374696f6e2831292c72616e3a5b2866726f6d3a302c746f3a31295d29', '\x5b227265736572766564225d');
INSERT INTO holdfast.sessions VALUES (1440214139610926615, '2020-09-13 12:26:52+00');
INSERT INTO holdfast.stirred OVERRIDING SYSTEM VALUE VALUES (1, '\x64656661756c74', '\x616e6e');
INSERT INTO holdfast.stirred OVERRIDING SYSTEM VALUE VALUES (2, '\x64656661756c74', '\x616e6e');
SELECT pg_catalog.setval('holdfast.history_id_seq', 2, true);
SELECT pg_catalog.setval('holdfast.job_ids', 9, true);
SELECT pg_catalog.setval('holdfast.stirred_id_seq', 2, true);
ALTER TABLE ONLY holdfast.history
    ADD CONSTRAINT history_pkey PRIMARY KEY (queue, id);
ALTER TABLE ONLY holdfast.jobs
    ADD CONSTRAINT jobs_pkey PRIMARY KEY (id, queue);
ALTER TABLE ONLY holdfast.paused_queues
    ADD CONSTRAINT paused_queues_pkey PRIMARY KEY (queue);
ALTER TABLE ONLY holdfast.receipts
    ADD CONSTRAINT receipts_pkey PRIMARY KEY (session, line);
ALTER TABLE ONLY holdfast.records
    ADD CONSTRAINT records_pkey PRIMARY KEY (space, id);
ALTER TABLE ONLY holdfast.sessions
    ADD CONSTRAINT sessions_pkey PRIMARY KEY (id);
ALTER TABLE ONLY holdfast.stirred
    ADD CONSTRAINT stirred_pkey PRIMARY KEY (queue, id);
CREATE INDEX jobs_cancelled ON holdfast.jobs USING btree (queue) WHERE cancelled;
CREATE INDEX jobs_held_back ON holdfast.jobs USING btree (lane, paused) WHERE ((NOT failed) AND (paused OR behind));
CREATE INDEX jobs_ready ON holdfast.jobs USING btree (priority, lane, due, id) WHERE (NOT (failed OR paused OR behind));
CREATE INDEX jobs_serial ON holdfast.jobs USING btree (queue, serial_key, behind, id) WHERE ((serial_key IS NOT NULL) AND (NOT failed));
CREATE UNIQUE INDEX jobs_unique ON holdfast.jobs USING btree (lane, unique_key) WHERE (unique_key IS NOT NULL);
CREATE INDEX records_only_claimed ON holdfast.records USING btree (owner) WHERE (head IS NULL);
CREATE TRIGGER stir_on_change AFTER UPDATE OF failed ON holdfast.jobs FOR EACH ROW WHEN ((old.serial_key IS NOT NULL)) EXECUTE FUNCTION holdfast.stir();
CREATE TRIGGER stir_on_removal AFTER DELETE ON holdfast.jobs FOR EACH ROW WHEN ((old.serial_key IS NOT NULL)) EXECUTE FUNCTION holdfast.stir();
