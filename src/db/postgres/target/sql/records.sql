-- decant's records of each of the tables $1 (text[]), by their quoted names and in that order.
SELECT tables.origin, tables.fingerprint, tables.row_count, tables.columns, tables.mark, tables.definition, tables.attempt,
       tables.relation::oid AS oid, loads.resume_as, loads.columns AS staged_columns, loads.file, saved.definitions
FROM unnest($1) WITH ORDINALITY AS given (target, place)
LEFT JOIN _decant.tables USING (target)
LEFT JOIN _decant.loads USING (target)
LEFT JOIN _decant.saved USING (target)
ORDER BY place
