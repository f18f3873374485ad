-- Layout 1, first part: who is alive. {schema} stands for the store's schema.
-- Users' texts are bytea throughout, since they may hold NUL and the database may not be UTF-8.

-- One row. The version rises only with a change that older programs cannot work with.
CREATE TABLE {schema}.layout (version int NOT NULL, identity uuid NOT NULL);
INSERT INTO {schema}.layout VALUES (1, gen_random_uuid());

-- One lease for all that a process holds. Ids are random and positive. As an owner, 0 is nobody.
CREATE TABLE {schema}.sessions (id bigint PRIMARY KEY, expires timestamptz NOT NULL)
    WITH (fillfactor = 50);

-- The last call on each of a session's lines, so that a call which is sent again acts only once.
CREATE TABLE {schema}.receipts (
    session bigint NOT NULL,
    line bigint NOT NULL,
    turn bigint NOT NULL,
    answer bigint[] NOT NULL DEFAULT '{}',
    written timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (session, line)
) WITH (fillfactor = 50);
ALTER TABLE {schema}.receipts ALTER answer SET STORAGE EXTERNAL;

-- Starts every procedure. The settings end with the transaction, so a pooler can pass the
-- connection on. Plans are cached while the tables are small, and must still hold when they are not.
CREATE PROCEDURE {schema}.enter() LANGUAGE plpgsql AS $$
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

-- Whether what this owner held may be taken. Deleting the row decides a race with its heartbeat,
-- and a volatile function sees sessions that began after its caller's snapshot.
CREATE FUNCTION {schema}.lapsed(owner bigint) RETURNS boolean VOLATILE LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM {schema}.sessions WHERE id = (
        SELECT id FROM {schema}.sessions
        WHERE id = owner AND expires <= clock_timestamp() FOR UPDATE SKIP LOCKED);
    RETURN NOT EXISTS (SELECT FROM {schema}.sessions WHERE id = owner);
END $$;

CREATE VIEW {schema}.alive AS SELECT id FROM {schema}.sessions WHERE expires > statement_timestamp();

-- Gives the earlier answer if this turn was taken before, and NULL if the caller is to act.
CREATE FUNCTION {schema}.take_turn(me bigint, my_line bigint, my_turn bigint)
RETURNS bigint[] LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO {schema}.receipts AS r VALUES (me, my_line, my_turn)
    ON CONFLICT (session, line) DO UPDATE SET turn = my_turn, answer = '{}', written = now()
    WHERE r.turn < my_turn;
    IF NOT FOUND THEN
        RETURN (SELECT answer FROM {schema}.receipts WHERE session = me AND line = my_line);
    END IF;
    PERFORM FROM {schema}.sessions WHERE id = me AND expires > clock_timestamp();
    IF NOT FOUND THEN
        RAISE 'the lease of this process has lapsed' USING ERRCODE = 'HF001';
    END IF;
    RETURN NULL;
END $$;

CREATE PROCEDURE {schema}.end_turn(me bigint, my_line bigint, my_answer bigint[])
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE {schema}.receipts SET answer = my_answer WHERE session = me AND line = my_line;
END $$;

CREATE PROCEDURE {schema}.open_session(me bigint, lease_micros bigint) LANGUAGE plpgsql AS $$
BEGIN
    CALL {schema}.enter();
    INSERT INTO {schema}.sessions
    VALUES (me, clock_timestamp() + lease_micros * interval '1 microsecond')
    ON CONFLICT DO NOTHING;
END $$;

CREATE PROCEDURE {schema}.renew_session(me bigint, lease_micros bigint) LANGUAGE plpgsql AS $$
BEGIN
    CALL {schema}.enter();
    UPDATE {schema}.sessions
    SET expires = clock_timestamp() + lease_micros * interval '1 microsecond'
    WHERE id = me AND expires > clock_timestamp();
    IF NOT FOUND THEN
        RAISE 'the lease of this process has lapsed' USING ERRCODE = 'HF001';
    END IF;
END $$;

CREATE PROCEDURE {schema}.close_session(me bigint) LANGUAGE plpgsql AS $$
BEGIN
    CALL {schema}.enter();
    DELETE FROM {schema}.sessions WHERE id = me;
    DELETE FROM {schema}.receipts WHERE session = me;
END $$;

-- Removes what dead processes left behind. A receipt outlasts every retry that could ask for it.
CREATE PROCEDURE {schema}.sweep() LANGUAGE plpgsql AS $$
BEGIN
    CALL {schema}.enter();
    DELETE FROM {schema}.records WHERE (space, id) IN (
        SELECT space, id FROM {schema}.records
        WHERE head IS NULL AND {schema}.lapsed(owner) FOR UPDATE SKIP LOCKED);
    DELETE FROM {schema}.receipts WHERE (session, line) IN (
        SELECT session, line FROM {schema}.receipts
        WHERE written < now() - interval '1 day' AND session NOT IN (TABLE {schema}.alive)
        FOR UPDATE SKIP LOCKED);
    PERFORM {schema}.lapsed(id) FROM {schema}.sessions WHERE expires <= now();
END $$;
