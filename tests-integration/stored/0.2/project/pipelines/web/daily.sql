CREATE TABLE IF NOT EXISTS web.daily (day Date32, total Int64) ENGINE = SummingMergeTree ORDER BY day;
CREATE MATERIALIZED VIEW IF NOT EXISTS web.to_daily TO web.daily
AS SELECT day, sum(amount) AS total FROM web.sales GROUP BY day
