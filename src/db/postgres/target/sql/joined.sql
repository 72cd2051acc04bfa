-- Pairs of positions in $1 (text[]), counted from 0, of the tables that a foreign key joins.
WITH named AS (
    SELECT c.oid, place - 1 AS place
    FROM unnest($1) WITH ORDINALITY AS given (name, place), parse_ident(name) AS parts
    JOIN pg_namespace n ON n.nspname = parts[1]
    JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = parts[2]::name
)
SELECT DISTINCT child.place, parent.place
FROM pg_constraint
JOIN named child ON child.oid = conrelid
JOIN named parent ON parent.oid = confrelid
WHERE contype = 'f' AND conrelid <> confrelid
