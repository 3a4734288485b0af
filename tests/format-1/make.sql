-- Wrote tests/format-1/table, which every later release must still read: do not write that table again.
-- tests/format_reader.py also runs this in a temporary folder, to check what the shell writes today.
CREATE EXTERNAL TABLE docs (id BIGINT PRIMARY KEY, body TEXT, title TEXT, embedding FLOAT[3])
STORED AS SUPERFILE LOCATION 'table'
OPTIONS ('superfile.text' 'body, title(stemmer=english, stopwords=english)', 'superfile.vector' 'embedding(metric=l2)');

-- "oak" is dense, and "elm" is sparse with two blocks. Row 7 has an escaped frequency, and positions beyond one byte.
INSERT INTO docs
SELECT value,
       CASE WHEN value = 7 THEN repeat('oak ', 300) || 'red fir'
            WHEN value % 16 = 0 THEN 'elm'
            WHEN value % 100 = 1 THEN 'red oak'
            WHEN value % 10 = 3 THEN 'oak' END,
       CASE value WHEN 1 THEN 'Running in the woods' WHEN 2 THEN 'She runs' END,
       CASE WHEN value <= 20 THEN [value, value % 3, 0] END
FROM generate_series(1, 2100);

INSERT INTO docs VALUES
  (5002, 'fir and red oak', 'The runner', [2.5, 2, 0]),
  (5001, 'red fir red fir', 'A long run', NULL),
  (5003, '', 'Woods', [0, 0, 9]);

DELETE FROM docs WHERE id IN (3, 16, 5003);

UPDATE docs SET body = 'ash red oak' WHERE id = 2;
