-- Layout 1, fourth part: leasing jobs, and handing them back.

-- The jobs of a lane that can be leased, best first. The planner inlines it.
CREATE FUNCTION {schema}.leasable(my_lane bigint, moment bigint)
RETURNS TABLE (place tid, priority bigint, due bigint, id bigint) STABLE LANGUAGE sql AS $$
    SELECT ctid, priority, due, id FROM {schema}.jobs
    WHERE priority = ANY ('{0,1,2}') AND lane = my_lane AND due <= moment
        AND NOT (failed OR paused OR behind)
        AND (owner = 0 OR owner NOT IN (TABLE {schema}.alive))
$$;

CREATE FUNCTION {schema}.lease_lane(me bigint, my_lane bigint, moment bigint, most bigint)
RETURNS bigint[] LANGUAGE plpgsql AS $$
DECLARE
    places tid[] := ARRAY(
        SELECT ctid FROM {schema}.jobs
        WHERE priority = ANY ('{0,1,2}') AND lane = my_lane AND due <= moment
            AND NOT (failed OR paused OR behind)
            AND (owner = 0 OR owner NOT IN (TABLE {schema}.alive) AND {schema}.lapsed(owner))
        ORDER BY priority, due, id LIMIT most FOR UPDATE SKIP LOCKED);
    leased bigint[];
BEGIN
    WITH taken AS (
        UPDATE {schema}.jobs
        SET owner = me, fence = fence + 1, interruptions = interruptions + (owner <> 0)::int
        WHERE ctid = ANY (places) RETURNING id)
    SELECT coalesce(array_agg(id), '{}') INTO leased FROM taken;
    RETURN leased;
END $$;

CREATE FUNCTION {schema}.lease(me bigint, moment bigint, most bigint, lanes bigint[], caps bigint[])
RETURNS bigint[] LANGUAGE plpgsql AS $$
DECLARE
    leased bigint[] := '{}';
    taken bigint[];
    share record;
    expected bigint := 0;
BEGIN
    IF cardinality(lanes) = 1 THEN
        RETURN {schema}.lease_lane(me, lanes[1], moment, least(most, caps[1]));
    END IF;
    -- Counting each lane's share of the best jobs first means that no row is locked and then left.
    FOR share IN
        SELECT n::int, count(*) AS jobs FROM (
            SELECT n FROM unnest(lanes, caps) WITH ORDINALITY AS l (lane, cap, n), LATERAL (
                SELECT * FROM {schema}.leasable(lane, moment)
                ORDER BY priority, due, id LIMIT least(cap, most)) j
            ORDER BY priority, due, id LIMIT most) best
        GROUP BY n
    LOOP
        taken := {schema}.lease_lane(me, lanes[share.n], moment, share.jobs);
        leased := leased || taken;
        caps[share.n] := caps[share.n] - cardinality(taken);
        expected := expected + share.jobs;
    END LOOP;
    -- Another process took some of them meanwhile, so any lane may fill the gap.
    FOR n IN 1..cardinality(lanes) LOOP
        EXIT WHEN cardinality(leased) >= expected;
        leased := leased || {schema}.lease_lane(
            me, lanes[n], moment, least(caps[n], most - cardinality(leased)));
    END LOOP;
    RETURN leased;
END $$;

-- Reads leased jobs with one index scan for each stretch of ids; the offset keeps the planner from
-- joining. It takes each stretch for a fixed share of the table, and so would compile the query.
CREATE FUNCTION {schema}.leased(my_queue bytea, firsts bigint[], lasts bigint[], me bigint)
RETURNS SETOF {schema}.jobs STABLE LANGUAGE sql SET jit = off AS $$
    SELECT j.* FROM unnest(firsts, lasts) AS r (first, last), LATERAL (
        SELECT * FROM {schema}.jobs
        WHERE queue = my_queue AND id BETWEEN first AND last AND owner = me
        ORDER BY id OFFSET 0) j
$$;

-- Answers with the ids of the settlements whose lease was stale.
CREATE FUNCTION {schema}.settle(
    me bigint, my_queue bytea, firsts bigint[], lasts bigint[], removed_fences bigint[],
    verbs text[], ids bigint[], fences bigint[], dues bigint[], priorities bigint[],
    dormancies boolean[], all_notes bytea[]
) RETURNS bigint[] LANGUAGE plpgsql AS $$
DECLARE
    s record;
    refused bigint[] := '{}';
    gone bigint[];
BEGIN
    FOR s IN
        SELECT * FROM unnest(verbs, ids, fences, dues, priorities, dormancies, all_notes)
        AS s (verb, id, fence, due, priority, dormant, notes)
    LOOP
        UPDATE {schema}.jobs j SET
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
        DELETE FROM {schema}.jobs j USING unnest(firsts, lasts, removed_fences)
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

-- Answers with the next due time (or -1), the number of refused ids, those ids, and the leased ids.
-- The jobs are read afterwards: a large answer to a frozen process would keep this one's locks.
CREATE PROCEDURE {schema}.exchange(
    me bigint, line bigint, turn bigint, my_queue bytea,
    firsts bigint[], lasts bigint[], removed_fences bigint[],
    verbs text[], ids bigint[], fences bigint[], dues bigint[], priorities bigint[],
    dormancies boolean[], all_notes bytea[],
    executed bigint[], executions bytea[], keep bigint,
    moment bigint, most bigint, lanes bigint[], caps bigint[],
    INOUT answer bigint[] DEFAULT NULL
) LANGUAGE plpgsql AS $$
DECLARE
    refused bigint[];
    leased bigint[] := '{}';
    next_due bigint;
BEGIN
    CALL {schema}.enter();
    answer := {schema}.take_turn(me, line, turn);
    IF answer IS NOT NULL THEN RETURN; END IF;
    refused := {schema}.settle(me, my_queue, firsts, lasts, removed_fences, verbs, ids, fences,
        dues, priorities, dormancies, all_notes);
    IF refused <> '{}' THEN
        SELECT array_agg(job), array_agg(execution) INTO executed, executions
        FROM unnest(executed, executions) AS e (job, execution) WHERE job <> ALL (refused);
    END IF;
    IF executed <> '{}' THEN
        INSERT INTO {schema}.history (queue, size, jobs, executions)
        VALUES (my_queue, cardinality(executed), executed, executions);
    END IF;
    IF keep IS NOT NULL THEN
        DELETE FROM {schema}.history WHERE queue = my_queue AND id = ANY (ARRAY(
            SELECT id FROM {schema}.history WHERE queue = my_queue AND id <= (
                SELECT id FROM (
                    SELECT id, sum(size) OVER (ORDER BY id DESC) - size AS newer
                    FROM {schema}.history WHERE queue = my_queue) h
                WHERE newer >= keep LIMIT 1)
            FOR UPDATE SKIP LOCKED));
    END IF;
    IF most > 0 AND NOT EXISTS (SELECT FROM {schema}.paused_queues WHERE queue = my_queue) THEN
        CALL {schema}.pass_turns(my_queue);
        leased := {schema}.lease(me, moment, most, lanes, caps);
    END IF;
    IF cardinality(leased) < most THEN
        SELECT min(first.due) INTO next_due
        FROM unnest(lanes) AS l, generate_series(0, 2) AS p, LATERAL (
            SELECT due FROM {schema}.jobs
            WHERE priority = p AND lane = l AND due > moment AND NOT (failed OR paused OR behind)
            ORDER BY due LIMIT 1) first;
    END IF;
    answer := ARRAY[coalesce(next_due, -1), cardinality(refused)] || refused || leased;
    CALL {schema}.end_turn(me, line, answer);
END $$;
