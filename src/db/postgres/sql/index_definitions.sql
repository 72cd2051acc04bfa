-- Each index of relation $1 (oid), with its definition from USING on, and its columns if it is a plain B-tree.
SELECT i.indexrelid,
       c.relname::text AS name,
       i.indisunique AS is_unique,
       i.indisprimary AS is_primary,
       i.indisvalid AS is_valid,
       i.indisclustered AS is_clustered,
       (SELECT spcname::text FROM pg_tablespace WHERE oid = c.reltablespace) AS tablespace,
       substr(pg_get_indexdef(i.indexrelid), 1 + length(format('CREATE %sINDEX %I ON %s%s ',
           CASE WHEN i.indisunique THEN 'UNIQUE ' END, c.relname,
           CASE WHEN c.relkind = 'I' THEN 'ONLY ' END, i.indrelid::regclass))) AS body,
       ARRAY(
           SELECT a.attname::text
           FROM unnest(i.indkey[0:i.indnkeyatts - 1]) WITH ORDINALITY AS k (number, place)
           JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = k.number
           WHERE i.indexprs IS NULL AND i.indpred IS NULL AND c.relam = (SELECT oid FROM pg_am WHERE amname = 'btree')
           ORDER BY k.place
       ) AS columns,
       i.indkey::smallint[] || ARRAY(
           SELECT refobjsubid::smallint FROM pg_depend
           WHERE classid = 'pg_class'::regclass AND objid = i.indexrelid
             AND refclassid = 'pg_class'::regclass AND refobjid = i.indrelid
       ) AS uses
FROM pg_index i
JOIN pg_class c ON c.oid = i.indexrelid
WHERE i.indrelid = $1
