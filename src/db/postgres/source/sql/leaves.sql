-- The relations that store the rows of each of $1 (oid[]): itself, its partitions and its children.
-- pg_inherits is read under the snapshot, where pg_partition_tree would show partitions attached since.
WITH RECURSIVE tree (root, oid) AS (
    SELECT root, root FROM unnest($1) AS root
    UNION
    SELECT root, i.inhrelid FROM pg_inherits i JOIN tree ON i.inhparent = tree.oid WHERE NOT i.inhdetachpending
)
SELECT root AS relation,
       c.oid,
       n.nspname::text AS schema,
       c.relname::text AS name,
       c.relfilenode AS file,
       -- Privileges on columns don't cover ctid.
       CASE WHEN c.relkind IN ('r', 'm') AND c.relam = (SELECT oid FROM pg_am WHERE amname = 'heap')
                 AND has_table_privilege(root, 'SELECT')
            THEN pg_relation_size(c.oid) END AS heap_bytes,
       coalesce(CASE WHEN has_table_privilege(root, 'SELECT') THEN pg_relation_size(c.reltoastrelid) END, 0) AS toast_bytes,
       pg_stat_get_tuples_deleted(c.oid) AS deletes,
       row_security_active(root) AS has_row_security,
       current_setting('block_size')::bigint AS block_bytes,
       CASE WHEN c.relpages > 0 AND c.reltuples > 0 THEN c.reltuples::float8 / c.relpages END AS rows_per_block,
       -- A grant on a parent doesn't cover its leaves, and reading a leaf bypasses the parent's row security.
       c.oid = root OR has_table_privilege(c.oid, 'SELECT') AND has_schema_privilege(n.oid, 'USAGE')
           AND has_table_privilege(root, 'SELECT') AND NOT row_security_active(c.oid) AND NOT row_security_active(root) AS direct
FROM tree
JOIN pg_class c USING (oid)
JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind <> 'p' AND c.relpersistence <> 't'
ORDER BY c.oid
