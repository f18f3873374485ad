-- Layout 1, third part: the queues of jobs. Times are microseconds on the schedulers' clocks.

-- No index holds the owner and half of each page is free, so a lease touches no index. A job is
-- running if its owner is alive. A lane is a hash of the queue and the kind. A job is behind while
-- it waits for the turn of its serial key. Imported jobs of two queues may have the same id.
CREATE SEQUENCE {schema}.job_ids;
CREATE TABLE {schema}.jobs (
    id bigint NOT NULL,
    lane bigint NOT NULL,
    due bigint NOT NULL,
    owner bigint NOT NULL DEFAULT 0,
    fence bigint NOT NULL DEFAULT 0,
    interruptions bigint NOT NULL DEFAULT 0,
    priority bigint NOT NULL,
    failed boolean NOT NULL DEFAULT false,
    paused boolean NOT NULL,
    behind boolean NOT NULL,
    dormant boolean NOT NULL,
    cancelled boolean NOT NULL DEFAULT false,
    queue bytea NOT NULL,
    kind bytea NOT NULL,
    unique_key bytea,
    serial_key bytea,
    plan bytea NOT NULL,
    notes bytea NOT NULL,
    payload bytea NOT NULL,
    PRIMARY KEY (id, queue)
) WITH (fillfactor = 48, autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000);
CREATE INDEX jobs_ready ON {schema}.jobs (priority, lane, due, id)
    WHERE NOT (failed OR paused OR behind);
CREATE INDEX jobs_held_back ON {schema}.jobs (lane, paused) WHERE NOT failed AND (paused OR behind);
CREATE UNIQUE INDEX jobs_unique ON {schema}.jobs (lane, unique_key) WHERE unique_key IS NOT NULL;
CREATE INDEX jobs_serial ON {schema}.jobs (queue, serial_key, behind, id)
    WHERE serial_key IS NOT NULL AND NOT failed;
CREATE INDEX jobs_cancelled ON {schema}.jobs (queue) WHERE cancelled;

CREATE TABLE {schema}.paused_queues (queue bytea PRIMARY KEY);

-- One row for all the executions that were recorded together, each as RON.
CREATE TABLE {schema}.history (
    id bigint GENERATED ALWAYS AS IDENTITY,
    queue bytea NOT NULL,
    size bigint NOT NULL,
    jobs bigint[] NOT NULL,
    executions bytea[] NOT NULL,
    PRIMARY KEY (queue, id)
);
ALTER TABLE {schema}.history ALTER jobs SET STORAGE EXTERNAL, ALTER executions SET STORAGE EXTERNAL;

-- Serial keys whose turn may have to move. A row commits with the change that it stands for, so a
-- job that was added in a long transaction is looked at once it shows, and takes no lock before.
CREATE TABLE {schema}.stirred (
    id bigint GENERATED ALWAYS AS IDENTITY,
    queue bytea NOT NULL,
    serial_key bytea NOT NULL,
    PRIMARY KEY (queue, id)
);

CREATE PROCEDURE {schema}.stir_keys(my_queue bytea, serial_keys bytea[]) LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO {schema}.stirred (queue, serial_key)
    SELECT DISTINCT my_queue, key FROM unnest(serial_keys) AS key WHERE key IS NOT NULL;
END $$;

CREATE FUNCTION {schema}.stir() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO {schema}.stirred (queue, serial_key) VALUES (OLD.queue, OLD.serial_key);
    RETURN NULL;
END $$;
CREATE TRIGGER stir_on_removal AFTER DELETE ON {schema}.jobs FOR EACH ROW
    WHEN (OLD.serial_key IS NOT NULL) EXECUTE FUNCTION {schema}.stir();
CREATE TRIGGER stir_on_change AFTER UPDATE OF failed ON {schema}.jobs FOR EACH ROW
    WHEN (OLD.serial_key IS NOT NULL) EXECUTE FUNCTION {schema}.stir();

-- Gives each stirred key's turn to its oldest job, unless another has been leased under it.
CREATE PROCEDURE {schema}.pass_turns(my_queue bytea) LANGUAGE plpgsql AS $$
DECLARE
    key bytea;
    oldest bigint;
    holder bigint;
BEGIN
    PERFORM FROM {schema}.stirred WHERE queue = my_queue LIMIT 1;
    IF NOT FOUND THEN RETURN; END IF;
    -- A cast to text would follow each connection's bytea_output, and so name different locks.
    PERFORM pg_advisory_xact_lock(hashtext('{schema}.stirred'), hashtext(encode(my_queue, 'hex')));
    FOR key IN
        WITH seen AS (
            DELETE FROM {schema}.stirred WHERE queue = my_queue AND id = ANY (ARRAY(
                SELECT id FROM {schema}.stirred WHERE queue = my_queue ORDER BY id LIMIT 10000))
            RETURNING serial_key)
        SELECT DISTINCT serial_key FROM seen
    LOOP
        SELECT id INTO oldest FROM {schema}.jobs
        WHERE queue = my_queue AND serial_key = key AND NOT failed AND behind
        ORDER BY queue, serial_key, behind, id LIMIT 1;
        CONTINUE WHEN oldest IS NULL;
        SELECT id INTO holder FROM {schema}.jobs
        WHERE queue = my_queue AND serial_key = key AND NOT failed AND NOT behind
        ORDER BY queue, serial_key, behind, id LIMIT 1;
        IF holder IS NOT NULL THEN
            CONTINUE WHEN holder < oldest;
            UPDATE {schema}.jobs SET behind = true
            WHERE id = holder AND queue = my_queue AND owner = 0 AND interruptions = 0;
            CONTINUE WHEN NOT FOUND;
        END IF;
        UPDATE {schema}.jobs SET behind = false WHERE id = oldest AND queue = my_queue;
    END LOOP;
END $$;

-- Answers with each job's id, or with minus the id of the job that holds its unique key.
-- It also runs inside users' transactions, so its settings end when it returns.
CREATE FUNCTION {schema}.insert_jobs(
    my_queue bytea, lanes bigint[], dues bigint[], priorities bigint[], pauses boolean[],
    dormancies boolean[], kinds bytea[], unique_keys bytea[], serial_keys bytea[], plans bytea[],
    all_notes bytea[], payloads bytea[]
) RETURNS bigint[] LANGUAGE plpgsql
SET lock_timeout = '3s' SET enable_seqscan = off SET jit = off AS $$
DECLARE
    answer bigint[] := ARRAY(
        SELECT nextval('{schema}.job_ids') FROM generate_series(1, cardinality(lanes)));
    i int;
    holder bigint;
BEGIN
    INSERT INTO {schema}.jobs (queue, behind, id, lane, due, priority, paused, dormant, kind,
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
            INSERT INTO {schema}.jobs (queue, behind, id, lane, due, priority, paused, dormant, kind,
                unique_key, serial_key, plan, notes, payload)
            VALUES (my_queue, serial_keys[i] IS NOT NULL, answer[i], lanes[i], dues[i],
                priorities[i], pauses[i], dormancies[i], kinds[i], unique_keys[i], serial_keys[i],
                plans[i], all_notes[i], payloads[i])
            ON CONFLICT (lane, unique_key) WHERE unique_key IS NOT NULL DO NOTHING;
            EXIT WHEN FOUND;
            SELECT id INTO holder FROM {schema}.jobs
            WHERE lane = lanes[i] AND unique_key = unique_keys[i];
            CONTINUE WHEN NOT FOUND;
            answer[i] := -holder;
            EXIT;
        END LOOP;
    END LOOP;
    CALL {schema}.stir_keys(my_queue, serial_keys);
    RETURN answer;
END $$;

CREATE PROCEDURE {schema}.add_jobs(
    me bigint, line bigint, turn bigint,
    my_queue bytea, lanes bigint[], dues bigint[], priorities bigint[], pauses boolean[],
    dormancies boolean[], kinds bytea[], unique_keys bytea[], serial_keys bytea[], plans bytea[],
    all_notes bytea[], payloads bytea[],
    INOUT answer bigint[] DEFAULT NULL
) LANGUAGE plpgsql AS $$
BEGIN
    CALL {schema}.enter();
    answer := {schema}.take_turn(me, line, turn);
    IF answer IS NOT NULL THEN RETURN; END IF;
    answer := {schema}.insert_jobs(my_queue, lanes, dues, priorities, pauses, dormancies, kinds,
        unique_keys, serial_keys, plans, all_notes, payloads);
    CALL {schema}.end_turn(me, line, answer);
END $$;

-- Keeps the jobs' ids. One whose id or unique key is in use is left out.
CREATE PROCEDURE {schema}.import_jobs(
    me bigint, line bigint, turn bigint,
    my_queue bytea, lanes bigint[], dues bigint[], priorities bigint[], pauses boolean[],
    dormancies boolean[], kinds bytea[], unique_keys bytea[], serial_keys bytea[], plans bytea[],
    all_notes bytea[], payloads bytea[],
    ids bigint[], failures boolean[], cancels boolean[], all_interruptions bigint[],
    INOUT answer bigint[] DEFAULT '{}'
) LANGUAGE plpgsql AS $$
BEGIN
    CALL {schema}.enter();
    IF {schema}.take_turn(me, line, turn) IS NOT NULL THEN RETURN; END IF;
    -- Setting the sequence to its own value could take it back past ids that others just drew.
    PERFORM setval('{schema}.job_ids', max(id)) FROM unnest(ids) AS id
    HAVING max(id) > (SELECT nextval('{schema}.job_ids'));
    INSERT INTO {schema}.jobs (queue, behind, serial_key, id, lane, due, priority, paused, dormant,
        kind, unique_key, plan, notes, payload, failed, cancelled, interruptions)
    SELECT my_queue, j.serial_key IS NOT NULL, j.*
    FROM unnest(serial_keys, ids, lanes, dues, priorities, pauses, dormancies, kinds, unique_keys,
        plans, all_notes, payloads, failures, cancels, all_interruptions) AS j (serial_key)
    ON CONFLICT DO NOTHING;
    CALL {schema}.stir_keys(my_queue, serial_keys);
END $$;

-- Replaces a job, or removes it if an execution is given. Answers with nothing if the job has
-- changed since it was read, which is how an edit needs no lock while its process decides.
CREATE PROCEDURE {schema}.edit_job(
    me bigint, line bigint, turn bigint,
    my_queue bytea, job bigint, seen_version text, seen_running boolean, execution bytea,
    new_due bigint, new_interruptions bigint, new_priority bigint, new_failed boolean,
    new_paused boolean, new_dormant boolean, new_cancelled boolean, keeps_key boolean,
    new_plan bytea, new_notes bytea, new_payload bytea,
    INOUT answer bigint[] DEFAULT NULL
) LANGUAGE plpgsql AS $$
DECLARE
    holder bigint;
BEGIN
    CALL {schema}.enter();
    answer := {schema}.take_turn(me, line, turn);
    IF answer IS NOT NULL THEN RETURN; END IF;
    answer := '{}';
    SELECT owner INTO holder FROM {schema}.jobs
    WHERE id = job AND queue = my_queue AND xmin::text = seen_version FOR UPDATE;
    IF NOT FOUND OR NOT (seen_running OR {schema}.lapsed(holder)) THEN RETURN; END IF;
    IF execution IS NULL THEN
        UPDATE {schema}.jobs SET due = new_due, interruptions = new_interruptions,
            priority = new_priority, failed = new_failed, paused = new_paused,
            dormant = new_dormant, cancelled = new_cancelled,
            plan = new_plan, notes = new_notes, payload = new_payload,
            owner = CASE WHEN seen_running THEN owner ELSE 0 END,
            behind = behind OR failed AND serial_key IS NOT NULL,
            unique_key = CASE WHEN keeps_key THEN unique_key END
        WHERE id = job AND queue = my_queue;
    ELSE
        DELETE FROM {schema}.jobs WHERE id = job AND queue = my_queue;
        INSERT INTO {schema}.history (queue, size, jobs, executions)
        VALUES (my_queue, 1, ARRAY[job], ARRAY[execution]);
    END IF;
    answer := ARRAY[job];
    CALL {schema}.end_turn(me, line, answer);
END $$;

CREATE PROCEDURE {schema}.pause_queue(
    me bigint, line bigint, turn bigint, my_queue bytea, pause boolean,
    INOUT answer bigint[] DEFAULT '{}'
) LANGUAGE plpgsql AS $$
BEGIN
    CALL {schema}.enter();
    IF {schema}.take_turn(me, line, turn) IS NOT NULL THEN
        RETURN;
    ELSIF pause THEN
        INSERT INTO {schema}.paused_queues VALUES (my_queue) ON CONFLICT DO NOTHING;
    ELSE
        DELETE FROM {schema}.paused_queues WHERE queue = my_queue;
    END IF;
END $$;
