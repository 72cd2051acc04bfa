-- The types $1 (oid[]), and all that they are made of.
WITH RECURSIVE used (oid) AS (
    SELECT unnest($1)
    UNION
    SELECT part.oid
    FROM used
    JOIN pg_type t USING (oid),
    LATERAL (
        SELECT t.typbasetype
        UNION ALL SELECT t.typelem
        UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0
        UNION ALL SELECT rngsubtype FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid)
    ) AS part (oid)
    WHERE part.oid <> 0
)
SELECT t.oid,
       t.typtype AS kind,
       t.typbasetype AS base,
       t.typtypmod AS modifier,
       t.typndims AS dimensions,
       -- int2vector, point and name have an element type too, but are not its array.
       (SELECT e.oid FROM pg_type e WHERE e.oid = t.typelem AND e.typarray = t.oid AND e.typdelim = ',') AS element,
       -- Such values print the names of other objects, which can change while the rows don't.
       t.typnamespace = 'pg_catalog'::regnamespace AND (t.typname LIKE 'reg%' OR t.typname = 'aclitem') AS prints_names,
       ARRAY(SELECT oid FROM pg_enum WHERE enumtypid = t.oid ORDER BY oid) AS label_oids,
       ARRAY(SELECT enumlabel::text FROM pg_enum WHERE enumtypid = t.oid ORDER BY oid) AS labels,
       -- An enum's labels, a composite's attributes, and the versions of their catalog rows.
       concat(
           (SELECT string_agg(oid || ' ' || xmin || ' ' || enumlabel, ',' ORDER BY oid) FROM pg_enum WHERE enumtypid = t.oid),
           (SELECT string_agg(attnum || ' ' || atttypid, ',' ORDER BY attnum) FROM pg_attribute
            WHERE attrelid = t.typrelid AND attnum > 0)
       ) AS definition
FROM used
JOIN pg_type t USING (oid)
ORDER BY t.oid
