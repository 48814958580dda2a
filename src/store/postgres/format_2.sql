-- The tables are those of format 1. The records and notes in them have new kinds and fields, which format 1 would misread.
SELECT
