-- Whether the names $1 (text[]) still mean the tables $2 (oid[]). No lock keeps their schemas from being renamed.
-- Opening pg_namespace takes a lock, which makes the session catch up with changes to the catalog.
SELECT bool_and(to_regclass(name) IS NOT DISTINCT FROM oid)
FROM unnest($1, $2) AS tables (name, oid)
WHERE pg_relation_size('pg_namespace') > 0
