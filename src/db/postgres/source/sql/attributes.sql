-- The columns of the relations $1 (oid[]).
SELECT a.attrelid AS relation,
       a.attname::text AS name,
       a.attnum AS number,
       a.atttypid AS type,
       a.atttypmod AS modifier,
       a.attndims::integer AS dimensions,
       a.attnotnull AS not_null,
       a.attcollation AS collation,
       a.attlen AS length,
       a.attalign AS alignment,
       a.attgenerated = 'v' AS virtual,
       (SELECT d.adbin::text FROM pg_attrdef d
        WHERE a.attgenerated = 'v' AND d.adrelid = a.attrelid AND d.adnum = a.attnum) AS expression
FROM pg_attribute a
WHERE a.attrelid = ANY ($1) AND a.attnum > 0 AND NOT a.attisdropped
ORDER BY a.attrelid, a.attnum
