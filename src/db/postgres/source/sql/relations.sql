-- The relations that could be copied: those named in $1 (text[]), and with $2 (boolean) all that a glob may match.
SELECT c.oid,
       n.nspname::text AS schema,
       c.relname::text AS name,
       c.relkind,
       c.relhassubclass AS has_children,
       c.relkind IN ('r', 'p', 'v') AND has_table_privilege(c.oid, 'SELECT')
           AND has_schema_privilege(n.oid, 'USAGE') AS lockable,
       pg_table_is_visible(c.oid) AS on_search_path,
       n.nspname !~ '^pg_' AND n.nspname NOT IN ('information_schema', '_decant')
           AND c.relname !~ '^_decant_' AND NOT EXISTS (
           SELECT FROM pg_depend d WHERE d.classid = 'pg_class'::regclass AND d.objid = c.oid AND d.deptype = 'e'
       ) AS matches_globs,
       -- The parents whose copy holds all of this table, since it adds no column to them and the role can read them.
       ARRAY(
           SELECT i.inhparent FROM pg_inherits i
           WHERE i.inhrelid = c.oid AND NOT i.inhdetachpending
             AND (has_any_column_privilege(i.inhparent, 'SELECT') OR NOT has_any_column_privilege(c.oid, 'SELECT'))
             AND (c.relispartition OR
               (SELECT count(*) FROM pg_attribute WHERE attrelid = c.oid AND NOT attisdropped AND attnum > 0) =
               (SELECT count(*) FROM pg_attribute WHERE attrelid = i.inhparent AND NOT attisdropped AND attnum > 0))
       ) AS parents
FROM pg_class c
JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND c.relpersistence <> 't'
  AND ($2 AND n.nspname NOT IN ('pg_catalog', 'information_schema')
       OR c.oid = ANY (ARRAY(SELECT to_regclass(name)::oid FROM unnest($1) AS name)))
ORDER BY n.nspname, c.relname
