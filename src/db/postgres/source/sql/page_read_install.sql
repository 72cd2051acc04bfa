-- Page read for decant. Run as a superuser, in the database to be read. It can be repeated.
BEGIN;
SET LOCAL search_path = pg_catalog, pg_temp;
SET LOCAL client_min_messages = warning;

CREATE SCHEMA IF NOT EXISTS _decant;

DO $$
BEGIN
    IF EXISTS (
        SELECT FROM pg_roles
        WHERE NOT rolsuper AND oid IN (
            SELECT nspowner FROM pg_namespace WHERE nspname = '_decant'
            UNION SELECT proowner FROM pg_proc WHERE pronamespace = '_decant'::regnamespace)
    ) THEN
        RAISE 'the schema _decant, or a function in it, belongs to a role that is not a superuser'
            USING HINT = 'Drop it, or give it to a superuser if you trust what it holds.';
    END IF;
END $$;

CREATE EXTENSION IF NOT EXISTS pageinspect SCHEMA _decant;

-- Raw pages hold more than SELECT shows. This refuses every table where that could matter to the caller.
CREATE OR REPLACE FUNCTION _decant.check_page_read(rel regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    refusal text;
BEGIN
    -- session_user, since current_user is the owner of read_pages here.
    IF NOT coalesce((
        SELECT has_table_privilege(session_user, oid, 'SELECT') AND has_schema_privilege(session_user, relnamespace, 'USAGE')
        FROM pg_class WHERE oid = rel
    ), false) THEN
        RAISE insufficient_privilege USING MESSAGE = format('%s may not select all of %s', session_user, rel);
    END IF;

    -- The caller's snapshot may predate a change, so hold the table still and then look for one.
    -- LOCK refuses a materialized view. Those have no row security and no dropped columns.
    IF (SELECT relkind = 'r' FROM pg_class WHERE oid = rel) THEN
        EXECUTE format('LOCK TABLE ONLY %s IN ACCESS SHARE MODE', rel);
    END IF;

    WITH RECURSIVE family (oid) AS (
        SELECT rel::oid UNION SELECT inhparent FROM pg_inherits JOIN family ON inhrelid = family.oid
    ), relatives AS (
        SELECT r.relrowsecurity, r.xmax::text <> '0' AS changed FROM pg_class r JOIN family USING (oid)
    )
    SELECT CASE
        WHEN pg_is_in_recovery() THEN 'is on a standby'
        WHEN current_setting('old_snapshot_threshold', true) <> '-1' THEN 'is subject to old_snapshot_threshold'
        WHEN (SELECT (database_block_size, max_data_alignment) <> (8192, 8) FROM pg_control_init())
            THEN 'has a page format that is not supported'
        WHEN c.oid < 16384 OR c.relnamespace = 'pg_catalog'::regnamespace THEN 'is a system catalog'
        WHEN c.relkind NOT IN ('r', 'm') OR c.relpersistence = 't'
            OR c.relam <> (SELECT oid FROM pg_am WHERE amname = 'heap') THEN 'is not a plain table'
        WHEN EXISTS (SELECT FROM pg_attribute WHERE attrelid = rel AND attisdropped) THEN 'has dropped columns'
        WHEN EXISTS (SELECT FROM relatives WHERE relrowsecurity) THEN 'has row security, or its parent does'
        WHEN EXISTS (SELECT FROM relatives WHERE changed)
            OR EXISTS (SELECT FROM pg_attribute WHERE attrelid = rel AND xmax::text <> '0')
            THEN 'has a change to its definition, open or rolled back'
    END INTO refusal
    FROM pg_class c WHERE c.oid = rel;
    IF refusal IS NOT NULL THEN
        RAISE insufficient_privilege USING MESSAGE = format('%s %s', rel, refusal);
    END IF;
END $$;

-- Returns each all-visible page as its block number (8 bytes, big-endian), then the page less its free gap.
-- A page that was never used comes as its block number alone.
-- BEGIN ATOMIC binds every name now. pageinspect may live in any schema, hence the format().
DO $$
DECLARE
    is_new boolean := to_regprocedure('_decant.read_pages(regclass, bigint, bigint)') IS NULL;
    grantee regrole;
BEGIN
    EXECUTE format($function$
        CREATE OR REPLACE FUNCTION _decant.read_pages(rel regclass, first_block bigint, end_block bigint)
        RETURNS SETOF bytea LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
        BEGIN ATOMIC
            SELECT _decant.check_page_read(rel);
            SELECT int8send(block) || substr(page, 1, get_byte(page, 12) + 256 * get_byte(page, 13))
                || substr(page, 1 + coalesce(nullif(get_byte(page, 14) + 256 * get_byte(page, 15), 0), 8192))
            FROM (
                SELECT block, %s.get_raw_page(name, block) AS page, schema_row
                FROM (
                    SELECT name, schema_row,
                           generate_series(first_block, least(end_block, pg_relation_size(rel) / 8192) - 1) AS block
                    FROM (
                        SELECT quote_ident(n.nspname) || '.' || quote_ident(c.relname) AS name,
                               CASE WHEN NOT owner.rolsuper OR n.xmax::text <> '0' THEN n.ctid END AS schema_row
                        FROM pg_class c
                        JOIN pg_namespace n ON n.oid = c.relnamespace
                        JOIN pg_roles owner ON owner.oid = CASE pg_get_userbyid(n.nspowner) WHEN 'pg_database_owner'
                            THEN (SELECT datdba FROM pg_database WHERE datname = current_database()) ELSE n.nspowner END
                        WHERE c.oid = rel
                        OFFSET 0
                    ) AS named
                    WHERE to_regclass(name) = rel
                    OFFSET 0
                ) AS blocks
                OFFSET 0
            ) AS pages
            -- All-visible, with the size and layout version of a little-endian machine. Or else never used.
            WHERE (get_byte(page, 10) & 4 = 4 AND get_byte(page, 18) = 4 AND get_byte(page, 19) = 32
                   OR substr(page, 13, 4) = decode('00000000', 'hex'))
              -- get_raw_page takes a name, and a schema's owner can make that name mean another table at any time.
              -- Any such rename marks the schema's row, so look at that after each page is read.
              AND (schema_row IS NULL OR (SELECT xmax::text = '0' FROM pg_namespace WHERE ctid = schema_row));
        END
    $function$, (SELECT extnamespace::regnamespace FROM pg_extension WHERE extname = 'pageinspect'));

    -- Default privileges must not hand out physical read access.
    FOR grantee IN
        SELECT acl.grantee FROM pg_proc p, aclexplode(p.proacl) AS acl
        WHERE is_new AND p.oid = '_decant.read_pages'::regproc AND acl.grantee NOT IN (0, p.proowner)
    LOOP
        EXECUTE format('REVOKE ALL ON FUNCTION _decant.read_pages FROM %s', grantee);
    END LOOP;
END $$;

REVOKE ALL ON FUNCTION _decant.check_page_read, _decant.read_pages FROM PUBLIC;
