-- Whether a table was replaced between the snapshot and its lock. TRUNCATE, REFRESH and rewrites ignore snapshots.
-- $1 (text[]) and $2 (oid[]) are the names that were locked, and what they meant before.
SELECT EXISTS (
    SELECT FROM pg_locks l
    LEFT JOIN pg_class c ON c.oid = l.relation
    WHERE l.pid = pg_backend_pid() AND l.locktype = 'relation'
      AND (c.oid IS NULL OR c.relkind IN ('r', 'm') AND c.relfilenode NOT IN (0, pg_relation_filenode(c.oid)))
) OR EXISTS (
    SELECT FROM unnest($1, $2) AS locked (name, oid)
    LEFT JOIN pg_class c ON c.oid = locked.oid
    WHERE c.oid IS NULL
       OR CASE WHEN has_schema_privilege(c.relnamespace, 'USAGE') THEN to_regclass(name) IS DISTINCT FROM c.oid END
)
