-- Removes decant's page read. pageinspect and the schema stay if anything else has a use for them.
BEGIN;
SET LOCAL search_path = pg_catalog, pg_temp;
SET LOCAL client_min_messages = warning;

DROP FUNCTION IF EXISTS _decant.read_pages(regclass, bigint, bigint), _decant.check_page_read(regclass);

DO $$
BEGIN
    IF EXISTS (SELECT FROM pg_extension WHERE extname = 'pageinspect' AND extnamespace = to_regnamespace('_decant')) THEN
        DROP EXTENSION pageinspect;
    END IF;
EXCEPTION WHEN dependent_objects_still_exist THEN NULL;
END $$;

DO $$
BEGIN
    DROP SCHEMA IF EXISTS _decant;
EXCEPTION WHEN dependent_objects_still_exist THEN NULL;
END $$;

