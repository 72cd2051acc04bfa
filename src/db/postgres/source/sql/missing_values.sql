-- What rows of relation $1 (oid) hold in those of the columns $2 (text[]) that were added after the rows were written.
-- Each comes as a one-element array in its binary form.
SELECT attname::text AS name, array_send(attmissingval) AS value
FROM pg_attribute
WHERE attrelid = $1 AND atthasmissing AND attname::text = ANY ($2)
