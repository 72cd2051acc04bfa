-- Pairs of positions in $1 (text[]), counted from 0, of the tables that foreign keys join, also by way of other tables.
WITH RECURSIVE named AS (
    SELECT c.oid, place - 1 AS place
    FROM unnest($1) WITH ORDINALITY AS given (name, place), parse_ident(name) AS parts
    JOIN pg_namespace n ON n.nspname = parts[1]
    JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = parts[2]::name
), reached (place, oid) AS (
    SELECT place, oid FROM named
    UNION
    SELECT place, confrelid FROM reached JOIN pg_constraint ON conrelid = reached.oid AND contype = 'f'
)
SELECT reached.place, named.place FROM reached JOIN named USING (oid) WHERE reached.place <> named.place
