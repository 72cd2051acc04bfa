-- The B-tree indexes that cover every row of the relations $1 (oid[]), with their key columns. An expression is NULL.
SELECT i.indrelid AS relation,
       i.indisprimary AS is_primary,
       i.indisunique AS is_unique,
       ARRAY(
           SELECT a.attname::text
           FROM unnest(i.indkey[0:i.indnkeyatts - 1]) WITH ORDINALITY AS k (number, place)
           LEFT JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = k.number
           ORDER BY k.place
       ) AS columns
FROM pg_index i
JOIN pg_class c ON c.oid = i.indexrelid
WHERE i.indrelid = ANY ($1) AND i.indisvalid AND i.indpred IS NULL AND c.relam = (SELECT oid FROM pg_am WHERE amname = 'btree')
ORDER BY i.indisprimary DESC, i.indexrelid
