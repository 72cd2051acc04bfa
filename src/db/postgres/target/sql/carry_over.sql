-- The statements that give the table which is about to take the name of $1 (oid) all that hangs on the old one.
-- $2 (text[]) are the new table's columns.
WITH old AS (
    SELECT oid, oid::regclass AS name, relowner, relacl FROM pg_class WHERE oid = $1
), kept_columns AS (
    SELECT attnum, attname, attacl FROM pg_attribute WHERE attrelid = $1 AND attnum > 0 AND attname::text = ANY ($2)
), dependents AS (
    SELECT classid, objid, refobjsubid FROM pg_depend WHERE refclassid = 'pg_class'::regclass AND refobjid = $1
)
SELECT statement FROM old, LATERAL (
    SELECT 1, format('ALTER TABLE %s OWNER TO %s', name, relowner::regrole)
    UNION ALL
    SELECT 2, format('REVOKE ALL ON %s FROM %s', name, relowner::regrole) WHERE relacl IS NOT NULL
    UNION ALL
    SELECT 3, format('GRANT %s%s ON %s TO %s%s', privilege_type, columns, name,
                     CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END,
                     CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END)
    FROM (SELECT '', relacl UNION ALL SELECT format(' (%I)', attname), attacl FROM kept_columns) AS lists (columns, list),
        aclexplode(list)
    UNION ALL
    SELECT 4, format('COMMENT ON %s IS %L',
                     CASE objsubid WHEN 0 THEN format('TABLE %s', name) ELSE format('COLUMN %s.%I', name, attname) END,
                     description)
    FROM pg_description LEFT JOIN kept_columns ON attnum = objsubid
    WHERE classoid = 'pg_class'::regclass AND objoid = old.oid AND (objsubid = 0 OR attname IS NOT NULL)
    UNION ALL
    SELECT 5, format('ALTER SEQUENCE %s OWNED BY %s.%I', objid::regclass, name, attname)
    FROM dependents JOIN kept_columns ON attnum = refobjsubid JOIN pg_class s ON s.oid = objid AND s.relkind = 'S'
    WHERE classid = 'pg_class'::regclass
    UNION ALL
    -- A view follows the old table through its rename. Stated again, it finds the new one.
    SELECT 6, format('CREATE OR REPLACE VIEW %s %s AS %s', v.oid::regclass,
                     (SELECT 'WITH (' || string_agg(format('%I = %L', option_name, option_value), ', ') || ')'
                      FROM pg_options_to_table(v.reloptions)),
                     rtrim(pg_get_viewdef(v.oid), ';'))
    FROM pg_class v
    WHERE v.oid IN (SELECT ev_class FROM dependents JOIN pg_rewrite r ON r.oid = objid WHERE classid = 'pg_rewrite'::regclass)
) AS statements (place, statement)
ORDER BY place
