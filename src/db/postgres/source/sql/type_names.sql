-- For each column, the names of its declared type ($1, $2), of a collation of its own ($3), and of the type that it
-- travels as ($4, $5).
SELECT format_type(declared, declared_modifier) AS declared,
       (SELECT nullif(nullif(collated, typcollation), 0)::regcollation::text FROM pg_type WHERE oid = declared) AS collation,
       format_type(element, modifier) AS sent_as,
       format_type(element, -1) AS base
FROM unnest($1, $2, $3, $4, $5) WITH ORDINALITY AS given (declared, declared_modifier, collated, element, modifier, place)
ORDER BY place
