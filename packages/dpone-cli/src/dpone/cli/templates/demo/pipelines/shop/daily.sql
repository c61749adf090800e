-- An ordinary materialized view. dpone keeps it right when orders change or are deleted.
CREATE MATERIALIZED VIEW IF NOT EXISTS shop.daily
ENGINE = SummingMergeTree PARTITION BY toYYYYMM(day) ORDER BY day POPULATE
AS SELECT assumeNotNull(ordered_on) AS day, count() AS orders, sum(assumeNotNull(amount)) AS total
FROM shop.orders
GROUP BY day
