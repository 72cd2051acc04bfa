-- Those of the tables $2 (oid[]) that their names $1 (text[]) no longer mean. No lock keeps their schemas from being renamed.
-- Opening pg_namespace takes a lock, which makes the session catch up with changes to the catalog.
SELECT oid
FROM unnest($1, $2) AS tables (name, oid)
WHERE pg_relation_size('pg_namespace') > 0 AND to_regclass(name) IS DISTINCT FROM oid
