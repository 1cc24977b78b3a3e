-- For the profile: other work than the measured script's, of a like kind.
CREATE TABLE visit(id INTEGER PRIMARY KEY, page TEXT, previous INTEGER, seconds REAL);
CREATE INDEX visit_page ON visit(page);
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 12000)
INSERT INTO visit SELECT i, printf('/page/%d', i * i % 811), i - i % 9, i % 60 / 2.0 FROM n;
CREATE INDEX visit_seconds ON visit(seconds, page);
SELECT page, avg(seconds) FROM visit WHERE page LIKE '%7' GROUP BY page ORDER BY 2, 1 LIMIT 5;
SELECT count(*), max(b.seconds) FROM visit a, visit b WHERE a.previous = b.id AND a.seconds > b.seconds;
DELETE FROM visit WHERE seconds < 4;
UPDATE visit SET previous = NULL, seconds = seconds * 2 WHERE id > 9000;
