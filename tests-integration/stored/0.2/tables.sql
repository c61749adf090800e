CREATE DATABASE shop;

CREATE TABLE shop.orders UUID 'abc86394-c060-4807-9cd6-80558b095f3c'
(
    `id` Int64,
    `status` String,
    `updated_at` DateTime('UTC')
)
ENGINE = MergeTree
ORDER BY id
SETTINGS index_granularity = 8192, auto_statistics_types = '', default_compression_codec = 'LZ4';

INSERT INTO shop.orders VALUES
(1,'paid','2025-01-01 10:00:00'),(2,'lost','2025-01-02 10:00:00'),(3,'placed','2025-01-03 10:00:00');

CREATE DATABASE analytics;

CREATE TABLE analytics.orders UUID '60bdacc8-fb8b-4b3d-8b17-e29e5a0607c0'
(
    `id` Int64 CODEC(Delta(8), Default),
    `status` String,
    `updated_at` DateTime('UTC')
)
ENGINE = MergeTree
ORDER BY (id)
SETTINGS allow_nullable_key = 1, index_granularity = 8192, auto_statistics_types = '', default_compression_codec = 'LZ4';

INSERT INTO analytics.orders VALUES
(1,'paid','2025-01-01 10:00:00'),(3,'placed','2025-01-03 10:00:00');

CREATE DATABASE etl_state;

CREATE TABLE etl_state.dpone_gates UUID '7d87da0c-8d7a-46cd-8501-de4d815c3680'
(
    `pipeline` String,
    `process` String,
    `load_id` String,
    `started_at` DateTime64(3, 'UTC'),
    `gate` String,
    `type` String,
    `severity` String,
    `passed` Bool,
    `detail` String
)
ENGINE = MergeTree
ORDER BY (pipeline, process, started_at)
SETTINGS index_granularity = 8192, auto_statistics_types = '', default_compression_codec = 'LZ4'
COMMENT 'dpone.audit.v1';

INSERT INTO etl_state.dpone_gates VALUES
('orders','orders','20270102T102149-6d32d035','2027-01-02 10:21:49.072','accepted_values_status','accepted_values','error',true,'');

CREATE TABLE etl_state.dpone_journal UUID 'fc1a93b2-b483-4975-9b64-6aa1d2e62aa1'
(
    `table_uuid` String,
    `sequence` UInt64,
    `target` String,
    `entry` String,
    `written_at` DateTime('UTC') DEFAULT now()
)
ENGINE = MergeTree
ORDER BY (table_uuid, sequence)
SETTINGS index_granularity = 8192, auto_statistics_types = '', default_compression_codec = 'LZ4'
COMMENT 'dpone.journal.v1';

INSERT INTO etl_state.dpone_journal VALUES
('60bdacc8-fb8b-4b3d-8b17-e29e5a0607c0',1,'analytics.orders','{"authored":{"created":true,"definition":"38f4ad2624350af114c99e7476318b6a24526f04a2b8ce0ba3959bcf2378afe3","types":{"id":"Int64","status":"String","updated_at":"DateTime(\'UTC\')"}},"made_by":["orders/orders","20270102T102149-6d32d035",1798885309.275694],"own_definition":"38f4ad2624350af114c99e7476318b6a24526f04a2b8ce0ba3959bcf2378afe3","rows":2,"schema":"dpone.journal.v1","sequence":1,"views":{"left":{"marks":{"blocks":{"all":1},"mutation":""},"uuid":"60bdacc8-fb8b-4b3d-8b17-e29e5a0607c0"}},"writers":{"orders/orders":{"columns":["id","status","updated_at"],"connection":"warehouse","position":{"evidence":{"columns":"c19253b5751134a0","pipeline":"89959bf6a7049443"},"marks":[[0,"2025-01-03 10:00:00"]],"read_at":1798885309,"signature":"fc9c68394be393a1453fc1ceaa1f9ab9ebed7c054f15f705d83d12e8e564c0a2"},"rejected":"a20f7d8e826c"}}}','2027-01-02 10:21:49');

CREATE TABLE etl_state.dpone_loads UUID 'c9a45796-c24f-4887-9b25-66583389323d'
(
    `pipeline` String,
    `process` String,
    `load_id` String,
    `started_at` DateTime64(3, 'UTC'),
    `run_id` String,
    `target` String,
    `status` String,
    `rows_read` UInt64,
    `rows_loaded` UInt64,
    `rows_rejected` UInt64,
    `rows_written` UInt64,
    `rows_deleted` UInt64,
    `target_rows` Nullable(UInt64),
    `adjusted_values` UInt64,
    `watermark` String,
    `seconds` Float64,
    `error_code` String,
    `error` String
)
ENGINE = MergeTree
ORDER BY (pipeline, process, started_at)
SETTINGS index_granularity = 8192, auto_statistics_types = '', default_compression_codec = 'LZ4'
COMMENT 'dpone.audit.v1';

INSERT INTO etl_state.dpone_loads VALUES
('orders','orders','20270102T102149-6d32d035','2027-01-02 10:21:49.072','','analytics.orders','loaded',3,2,1,2,0,2,0,'2025-01-03 10:00:00',0.319,'','');

CREATE TABLE etl_state.dpone_rejected UUID '3c6d0ae4-f925-42b5-b16a-de299effcdef'
(
    `set_id` String,
    `target` String,
    `load_id` String,
    `rejected_at` DateTime('UTC'),
    `key` String,
    `reason` String,
    `row` Map(String, Nullable(String))
)
ENGINE = MergeTree
PARTITION BY set_id
ORDER BY tuple()
SETTINGS index_granularity = 8192, auto_statistics_types = '', default_compression_codec = 'LZ4'
COMMENT 'dpone.rejected.v1';

INSERT INTO etl_state.dpone_rejected VALUES
('a20f7d8e826c','analytics.orders','20270102T102149-6d32d035','2027-01-02 10:21:49','(2)','failed the gate accepted_values_status',{'id':'2','status':'lost','updated_at':'2025-01-02 10:00:00Z'});

CREATE DATABASE pr1_web;

CREATE TABLE pr1_web.daily UUID '1da9fc41-7de8-4f91-9ead-aa315086cd76'
(
    `day` Date32,
    `total` Int64
)
ENGINE = SummingMergeTree
ORDER BY day
SETTINGS index_granularity = 8192, auto_statistics_types = '', default_compression_codec = 'LZ4';

INSERT INTO pr1_web.daily VALUES
('2025-01-01',35),('2025-01-02',5);

CREATE TABLE pr1_web.members UUID '4d148b9d-73d0-41eb-9892-24f9650997a4'
(
    `id` Int64 CODEC(Delta(8), Default),
    `email` Nullable(String),
    `plan` Nullable(String),
    `__dpone__valid_from` DateTime64(6, 'UTC'),
    `__dpone__valid_to` Nullable(DateTime64(6, 'UTC'))
)
ENGINE = MergeTree
ORDER BY (id)
SETTINGS allow_nullable_key = 1, index_granularity = 8192, auto_statistics_types = '', default_compression_codec = 'LZ4';

INSERT INTO pr1_web.members VALUES
(1,'e2a483138def8c0632ecfb9d39216af43037e52a1068193363348701c9ec6668','paid','2027-01-02 10:21:53.025561',NULL),(1,'e2a483138def8c0632ecfb9d39216af43037e52a1068193363348701c9ec6668','free','2027-01-02 10:21:51.179116','2027-01-02 10:21:53.025561');

CREATE TABLE pr1_web.prices UUID 'a6df0b11-22a6-4ab3-94b2-546f521142d4'
(
    `id` Int64 CODEC(Delta(8), Default),
    `price` Nullable(Int64)
)
ENGINE = MergeTree
ORDER BY (id)
SETTINGS allow_nullable_key = 1, index_granularity = 8192, auto_statistics_types = '', default_compression_codec = 'LZ4';

INSERT INTO pr1_web.prices VALUES
(1,20);

CREATE TABLE pr1_web.sales UUID '1641ffd3-60a4-44de-aa27-9743b32332ef'
(
    `id` Int32,
    `day` Date32,
    `amount` Int32 CODEC(ZSTD(3)),
    INDEX by_amount amount TYPE minmax GRANULARITY 1
)
ENGINE = MergeTree
ORDER BY (day, id)
TTL if((toYear(day + toIntervalYear(100)) + 1) < toYear(day), toDate('2105-12-31'), day + toIntervalYear(100))
SETTINGS allow_nullable_key = 1, index_granularity = 4096, auto_statistics_types = '', default_compression_codec = 'LZ4'
COMMENT 'One row per sale.';

INSERT INTO pr1_web.sales VALUES
(2,'2025-01-01',25),(1,'2025-01-01',10),(3,'2025-01-02',5);

CREATE TABLE pr1_web.visits UUID '507fce4c-e01c-4705-80cc-9f50f1c20d85'
(
    `id` Nullable(Int64),
    `__dpone__file` LowCardinality(Nullable(String))
)
ENGINE = MergeTree
ORDER BY tuple()
SETTINGS allow_nullable_key = 1, index_granularity = 8192, auto_statistics_types = '', default_compression_codec = 'LZ4';

INSERT INTO pr1_web.visits VALUES
(101,'2025/101.csv'),(0,'2025/0.csv'),(1,'2025/1.csv'),(10,'2025/10.csv'),(100,'2025/100.csv'),(11,'2025/11.csv'),(12,'2025/12.csv'),(13,'2025/13.csv'),(14,'2025/14.csv'),(15,'2025/15.csv'),(16,'2025/16.csv'),(17,'2025/17.csv'),(18,'2025/18.csv'),(19,'2025/19.csv'),(2,'2025/2.csv'),(20,'2025/20.csv'),(21,'2025/21.csv'),(22,'2025/22.csv'),(23,'2025/23.csv'),(24,'2025/24.csv'),(25,'2025/25.csv'),(26,'2025/26.csv'),(27,'2025/27.csv'),(28,'2025/28.csv'),(29,'2025/29.csv'),(3,'2025/3.csv'),(30,'2025/30.csv'),(31,'2025/31.csv'),(32,'2025/32.csv'),(33,'2025/33.csv'),(34,'2025/34.csv'),(35,'2025/35.csv'),(36,'2025/36.csv'),(37,'2025/37.csv'),(38,'2025/38.csv'),(39,'2025/39.csv'),(4,'2025/4.csv'),(40,'2025/40.csv'),(41,'2025/41.csv'),(42,'2025/42.csv'),(43,'2025/43.csv'),(44,'2025/44.csv'),(45,'2025/45.csv'),(46,'2025/46.csv'),(47,'2025/47.csv'),(48,'2025/48.csv'),(49,'2025/49.csv'),(5,'2025/5.csv'),(50,'2025/50.csv'),(51,'2025/51.csv'),(52,'2025/52.csv'),(53,'2025/53.csv'),(54,'2025/54.csv'),(55,'2025/55.csv'),(56,'2025/56.csv'),(57,'2025/57.csv'),(58,'2025/58.csv'),(59,'2025/59.csv'),(6,'2025/6.csv'),(60,'2025/60.csv'),(61,'2025/61.csv'),(62,'2025/62.csv'),(63,'2025/63.csv'),(64,'2025/64.csv'),(65,'2025/65.csv'),(66,'2025/66.csv'),(67,'2025/67.csv'),(68,'2025/68.csv'),(69,'2025/69.csv'),(7,'2025/7.csv'),(70,'2025/70.csv'),(71,'2025/71.csv'),(72,'2025/72.csv'),(73,'2025/73.csv'),(74,'2025/74.csv'),(75,'2025/75.csv'),(76,'2025/76.csv'),(77,'2025/77.csv'),(78,'2025/78.csv'),(79,'2025/79.csv'),(8,'2025/8.csv'),(80,'2025/80.csv'),(81,'2025/81.csv'),(82,'2025/82.csv'),(83,'2025/83.csv'),(84,'2025/84.csv'),(85,'2025/85.csv'),(86,'2025/86.csv'),(87,'2025/87.csv'),(88,'2025/88.csv'),(89,'2025/89.csv'),(9,'2025/9.csv'),(90,'2025/90.csv'),(91,'2025/91.csv'),(92,'2025/92.csv'),(93,'2025/93.csv'),(94,'2025/94.csv'),(95,'2025/95.csv'),(96,'2025/96.csv'),(97,'2025/97.csv'),(98,'2025/98.csv'),(99,'2025/99.csv');

CREATE VIEW pr1_web.takings UUID '5ae8d139-bc3a-4969-9143-605db41bd67c'
(
    `day` Date32,
    `cents` Int64
)
AS SELECT
    day,
    cents
FROM
(
    SELECT
        day,
        sum(total) * 100 AS cents
    FROM pr1_web.daily
    GROUP BY day
);

CREATE MATERIALIZED VIEW pr1_web.to_daily UUID '10808f2e-af21-4be0-9358-0f7a342e94e9' TO pr1_web.daily
(
    `day` Date32,
    `total` Int64
)
AS SELECT
    day,
    sum(amount) AS total
FROM pr1_web.sales
GROUP BY day;

CREATE DATABASE pr1_etl_state;

CREATE TABLE pr1_etl_state.dpone_changes UUID '7f9fcb6f-f89b-4162-8a3a-c11d8f6d1155'
(
    `log` String,
    `source_table` String,
    `version` UInt64,
    `key` String,
    `note` String,
    `copied_at` DateTime('UTC') DEFAULT now()
)
ENGINE = MergeTree
PARTITION BY toDate(copied_at)
ORDER BY (log, source_table, version)
TTL copied_at + toIntervalDay(15)
SETTINGS ttl_only_drop_parts = 1, index_granularity = 8192, auto_statistics_types = '', default_compression_codec = 'LZ4'
COMMENT 'dpone.changes.v1';

INSERT INTO pr1_etl_state.dpone_changes VALUES
('dpone_prpr1582e_297854 1798885309.883493 1798885309.544408 5','*',727,'','the log is read for the first time since the server started','2027-01-02 10:21:51'),('dpone_prpr1582e_297854 1798885309.883493 1798885309.544408 5','position',22107768,'','','2027-01-02 10:21:51'),('dpone_prpr1582e_297854 1798885309.883493 1798885309.544408 5','position',22107896,'','','2027-01-02 10:21:53'),('dpone_prpr1582e_297854 1798885309.883493 1798885309.544408 5','16384',728,'{"id": "2"}','','2027-01-02 10:21:53');

CREATE TABLE pr1_etl_state.dpone_files UUID '6911df85-1716-4a27-9947-7486ae7ddacd'
(
    `set_id` String,
    `target` String,
    `process` String,
    `name` String,
    `version` String,
    `checksum` String,
    `modified` String,
    `read_as` String,
    `loaded_at` String
)
ENGINE = MergeTree
PARTITION BY set_id
ORDER BY name
SETTINGS index_granularity = 8192, auto_statistics_types = '', default_compression_codec = 'LZ4'
COMMENT 'dpone.files.v1';

INSERT INTO pr1_etl_state.dpone_files VALUES
('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/0.csv','5 e3f04f894b179e990f1b55174779f4fd','5 e3f04f894b179e990f1b55174779f4fd','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/1.csv','5 bc9280dfc1d4e67233f138f5bbbf0951','5 bc9280dfc1d4e67233f138f5bbbf0951','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/10.csv','6 522163fdd8c503df583ca464d6d9a5cf','6 522163fdd8c503df583ca464d6d9a5cf','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/100.csv','7 fcac1b3d5580f20c154ae4fcb6658d77','7 fcac1b3d5580f20c154ae4fcb6658d77','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/11.csv','6 97482159e4b5995129631ba6529f0217','6 97482159e4b5995129631ba6529f0217','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/12.csv','6 a2058bc4d1175d068bc3758c62c857b2','6 a2058bc4d1175d068bc3758c62c857b2','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/13.csv','6 12cc4e0a432907bb50830f82d387671b','6 12cc4e0a432907bb50830f82d387671b','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/14.csv','6 14d9763fb6cc97c434bb036023bc369d','6 14d9763fb6cc97c434bb036023bc369d','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/15.csv','6 050fc4104f93460b8df117561a92c773','6 050fc4104f93460b8df117561a92c773','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/16.csv','6 68739f55129c6676482884c578028599','6 68739f55129c6676482884c578028599','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/17.csv','6 1913325550d1c238b212cbc810c83169','6 1913325550d1c238b212cbc810c83169','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/18.csv','6 24344a745f787ea5d8bf7cdeacadf9c3','6 24344a745f787ea5d8bf7cdeacadf9c3','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/19.csv','6 e99093daaa77e5e4da03650de3527a5a','6 e99093daaa77e5e4da03650de3527a5a','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/2.csv','5 32b03f9245f83143499c9adb83d6a2e0','5 32b03f9245f83143499c9adb83d6a2e0','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/20.csv','6 88f4f1d09e73e0a8bf95e6e4b2bc6880','6 88f4f1d09e73e0a8bf95e6e4b2bc6880','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/21.csv','6 980a37a59e717bf41f40c4636923be9a','6 980a37a59e717bf41f40c4636923be9a','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/22.csv','6 9e4af0c8faa345ea99c57a7fdee6751f','6 9e4af0c8faa345ea99c57a7fdee6751f','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/23.csv','6 ea0281709f73b84ac696a42a8416bfd8','6 ea0281709f73b84ac696a42a8416bfd8','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/24.csv','6 6a8cf641a59b51fbc7179b499a2f5478','6 6a8cf641a59b51fbc7179b499a2f5478','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/25.csv','6 3c0d253cd8e4f5c576b7ac1fb69ba39b','6 3c0d253cd8e4f5c576b7ac1fb69ba39b','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/26.csv','6 855a5127ae88e5f8e79d81aec95c6ca3','6 855a5127ae88e5f8e79d81aec95c6ca3','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/27.csv','6 cbb4b3bd86afeea4609596f1a40d671c','6 cbb4b3bd86afeea4609596f1a40d671c','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/28.csv','6 35ce9d2c56ce4559d26722f7989a4b4f','6 35ce9d2c56ce4559d26722f7989a4b4f','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/29.csv','6 094f8977062917bd3cb4dc189503d6d2','6 094f8977062917bd3cb4dc189503d6d2','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/3.csv','5 09c9d4cfd083b2998c3576100af76b0a','5 09c9d4cfd083b2998c3576100af76b0a','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/30.csv','6 a7c75f131ea01342376ce21ea76970ce','6 a7c75f131ea01342376ce21ea76970ce','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/31.csv','6 d24de46f6801bba4a7f871c807a95d08','6 d24de46f6801bba4a7f871c807a95d08','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/32.csv','6 f865d58b762abfa86f04cea4f035cfa9','6 f865d58b762abfa86f04cea4f035cfa9','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/33.csv','6 ad1dd9c0a7e7679a783b9f077402c4f9','6 ad1dd9c0a7e7679a783b9f077402c4f9','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/34.csv','6 74b6604e441491f04732ad7ac032bc89','6 74b6604e441491f04732ad7ac032bc89','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/35.csv','6 039be510c332cadfbaf45d04e029f8a1','6 039be510c332cadfbaf45d04e029f8a1','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/36.csv','6 77ca6d9e319426d4eb5ae37adfb0e5aa','6 77ca6d9e319426d4eb5ae37adfb0e5aa','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/37.csv','6 c5a69b0927df0fb4eb6a25d16cfe1bee','6 c5a69b0927df0fb4eb6a25d16cfe1bee','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/38.csv','6 3f15fbd653ca718fa3ef7c8c5f2d3ae9','6 3f15fbd653ca718fa3ef7c8c5f2d3ae9','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/39.csv','6 0b3e8b1eb5d4c09020aa4cbcde7726f3','6 0b3e8b1eb5d4c09020aa4cbcde7726f3','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/4.csv','5 f8625ec4513bc88a64953daf57487680','5 f8625ec4513bc88a64953daf57487680','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/40.csv','6 aa7ea63c2cb4a1ea388c42a0e331b77d','6 aa7ea63c2cb4a1ea388c42a0e331b77d','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/41.csv','6 194a9690ea3df401675048258b14ddec','6 194a9690ea3df401675048258b14ddec','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/42.csv','6 a4b696b93780cb322ce5ff1f6231712e','6 a4b696b93780cb322ce5ff1f6231712e','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/43.csv','6 f8a1cb580b2599d6037598025114b213','6 f8a1cb580b2599d6037598025114b213','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/44.csv','6 084584365faf2089b1a3f0c2aab69454','6 084584365faf2089b1a3f0c2aab69454','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/45.csv','6 dc99240434c746c826f6c5221238c1bd','6 dc99240434c746c826f6c5221238c1bd','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/46.csv','6 4d88b86fc22ae8055678350ecc56f473','6 4d88b86fc22ae8055678350ecc56f473','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/47.csv','6 973a0be5662e77fbfa8b0b13e7d5fd12','6 973a0be5662e77fbfa8b0b13e7d5fd12','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/48.csv','6 b560324bfa2826a90ebc515b708d44bb','6 b560324bfa2826a90ebc515b708d44bb','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/49.csv','6 dcda5300aa75eb5896242862a05fe628','6 dcda5300aa75eb5896242862a05fe628','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/5.csv','5 e2bba42ee9a5856a98e38f92f3e8fdd5','5 e2bba42ee9a5856a98e38f92f3e8fdd5','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/50.csv','6 8da97977149f70199fac59a45abd15af','6 8da97977149f70199fac59a45abd15af','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/51.csv','6 547d4a2aaea3355c3b7fd8cd397bf2b2','6 547d4a2aaea3355c3b7fd8cd397bf2b2','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/52.csv','6 0fa95d312b0736b39df5a018a9aec5c1','6 0fa95d312b0736b39df5a018a9aec5c1','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/53.csv','6 54b0d21d61f3f53d60894b16c23ce2d0','6 54b0d21d61f3f53d60894b16c23ce2d0','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/54.csv','6 90ec153c28243115b47ba0c4202fc6dc','6 90ec153c28243115b47ba0c4202fc6dc','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/55.csv','6 0f08baf07c661c588f2bd425c96ac0d9','6 0f08baf07c661c588f2bd425c96ac0d9','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/56.csv','6 b41a308bb6ff7fffb5a8f2801c8865b4','6 b41a308bb6ff7fffb5a8f2801c8865b4','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/57.csv','6 2cc63993df450006244be6b3638db1d9','6 2cc63993df450006244be6b3638db1d9','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/58.csv','6 35bfd7c9f54a31a0005f73b36dac678e','6 35bfd7c9f54a31a0005f73b36dac678e','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/59.csv','6 a21cbe1a18f57dc2c7ecea8075c9f1c7','6 a21cbe1a18f57dc2c7ecea8075c9f1c7','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/6.csv','5 fec829fcf227d062fcf29960d877287b','5 fec829fcf227d062fcf29960d877287b','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/60.csv','6 f6d5a8134a94336e616f09799523103c','6 f6d5a8134a94336e616f09799523103c','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/61.csv','6 7893bcd38eaa7463f5623a2e4a15c360','6 7893bcd38eaa7463f5623a2e4a15c360','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/62.csv','6 f47ec25e84a7d5c3a7c7f15a27cccd57','6 f47ec25e84a7d5c3a7c7f15a27cccd57','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/63.csv','6 8186897f3706366558513f2edf516199','6 8186897f3706366558513f2edf516199','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/64.csv','6 d6d8522c14a3dda1feadd879267f10b4','6 d6d8522c14a3dda1feadd879267f10b4','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/65.csv','6 0355f51a417d86f5d60aea2d7b9f141c','6 0355f51a417d86f5d60aea2d7b9f141c','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/66.csv','6 5602aa405b6e08bac59767017baa80e6','6 5602aa405b6e08bac59767017baa80e6','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/67.csv','6 7d8b2929d537fb4da3b6a7ea9620ad1e','6 7d8b2929d537fb4da3b6a7ea9620ad1e','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/68.csv','6 37d83a02c9d7e7c4db83e3dd411f21be','6 37d83a02c9d7e7c4db83e3dd411f21be','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/69.csv','6 b151c780a4987a7000ff6d6accfd99b6','6 b151c780a4987a7000ff6d6accfd99b6','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/7.csv','5 619210b49e746d02ee3362c2f328c9cc','5 619210b49e746d02ee3362c2f328c9cc','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/70.csv','6 9e62ec7c10f9a5ff2d3cca01f76d9ad4','6 9e62ec7c10f9a5ff2d3cca01f76d9ad4','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/71.csv','6 f483937f43b32937a879603156db228d','6 f483937f43b32937a879603156db228d','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/72.csv','6 c60c1368d35249c513b6707249963de5','6 c60c1368d35249c513b6707249963de5','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/73.csv','6 1492f685da870bd1408adfe85b9ca062','6 1492f685da870bd1408adfe85b9ca062','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/74.csv','6 1a29650fb119c8d923c973aba6353b4d','6 1a29650fb119c8d923c973aba6353b4d','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/75.csv','6 d819bc69d0e6b5839d5c2add65a3b0ff','6 d819bc69d0e6b5839d5c2add65a3b0ff','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/76.csv','6 489dbea2d624ff0fd38a5c54047b9c0f','6 489dbea2d624ff0fd38a5c54047b9c0f','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/77.csv','6 790218a310ec14b571fc4f4275ef8c8e','6 790218a310ec14b571fc4f4275ef8c8e','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/78.csv','6 4c1c5978a782f2dda54bf31a470c370e','6 4c1c5978a782f2dda54bf31a470c370e','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/79.csv','6 9f4bc8dbfbba6b95fcb228988c746d75','6 9f4bc8dbfbba6b95fcb228988c746d75','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/8.csv','5 235d8f6bc8188353f649b84410808093','5 235d8f6bc8188353f649b84410808093','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/80.csv','6 f6dc24aab2f135bcec223b0085c03776','6 f6dc24aab2f135bcec223b0085c03776','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/81.csv','6 9a65c65d89aedf7af6b96e07184229d0','6 9a65c65d89aedf7af6b96e07184229d0','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/82.csv','6 27ea51a81d5daa676aefb568879de53e','6 27ea51a81d5daa676aefb568879de53e','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/83.csv','6 7d399297eb94757708ef5999562e189a','6 7d399297eb94757708ef5999562e189a','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/84.csv','6 f79841c4fd25bdf56c437dfa70d6662b','6 f79841c4fd25bdf56c437dfa70d6662b','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/85.csv','6 32907120e0b34d2ab2d506bab636b2bd','6 32907120e0b34d2ab2d506bab636b2bd','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/86.csv','6 d006d20aee62beb77628e9ef90ba8a03','6 d006d20aee62beb77628e9ef90ba8a03','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/87.csv','6 4cb03501d58bcecf42ec2e5d51d221ce','6 4cb03501d58bcecf42ec2e5d51d221ce','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/88.csv','6 3cc9fac406a54f80164fcc9d1985c79c','6 3cc9fac406a54f80164fcc9d1985c79c','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/89.csv','6 b22d6a4203a359dc941b580583d9d453','6 b22d6a4203a359dc941b580583d9d453','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/9.csv','5 edf373578824f148c030f90f819a66c0','5 edf373578824f148c030f90f819a66c0','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/90.csv','6 008b5bfce4d94fdef3b84f67fdc5dbf6','6 008b5bfce4d94fdef3b84f67fdc5dbf6','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/91.csv','6 61a9e9b3729aad3b971091e50b991de2','6 61a9e9b3729aad3b971091e50b991de2','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/92.csv','6 e23c45ab102a67c24af22a639120267b','6 e23c45ab102a67c24af22a639120267b','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/93.csv','6 54772b24a3a067920c678659c156b16c','6 54772b24a3a067920c678659c156b16c','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/94.csv','6 d3cbdefaaa68deb92479092740c0f86e','6 d3cbdefaaa68deb92479092740c0f86e','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/95.csv','6 c57c67ff6654512b1d4a74885fb4a650','6 c57c67ff6654512b1d4a74885fb4a650','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/96.csv','6 c29f86e80c5bfacee9a50a84e20c35f9','6 c29f86e80c5bfacee9a50a84e20c35f9','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/97.csv','6 8ca1483a1ac1ffb45a489e73fd9586d2','6 8ca1483a1ac1ffb45a489e73fd9586d2','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/98.csv','6 78d065d1dec49d972290d1bfc6b728e3','6 78d065d1dec49d972290d1bfc6b728e3','1798885309','9ae4c08d','2027-01-02 10:21:51.927776'),('aecb6a4bacb2a9c2','pr1_web.visits','web/visits','2025/99.csv','6 3fbd3f4275618ff034eae8c507ae7846','6 3fbd3f4275618ff034eae8c507ae7846','1798885309','9ae4c08d','2027-01-02 10:21:51.927776');

CREATE TABLE pr1_etl_state.dpone_gates UUID 'cfc70ec1-cb1f-4645-a9e0-e71017bda6c6'
(
    `pipeline` String,
    `process` String,
    `load_id` String,
    `started_at` DateTime64(3, 'UTC'),
    `gate` String,
    `type` String,
    `severity` String,
    `passed` Bool,
    `detail` String
)
ENGINE = MergeTree
ORDER BY (pipeline, process, started_at)
SETTINGS index_granularity = 8192, auto_statistics_types = '', default_compression_codec = 'LZ4'
COMMENT 'dpone.audit.v1';

INSERT INTO pr1_etl_state.dpone_gates VALUES
('web','sales','20270102T102153-f749f96f','2027-01-02 10:21:53.153','max_shrink','max_shrink','error',true,''),('web','sales','20270102T102151-fbb63d04','2027-01-02 10:21:51.380','max_shrink','max_shrink','error',true,'');

CREATE TABLE pr1_etl_state.dpone_interval_loads UUID '152a69a9-a1d4-46e6-b357-2bdd2f9d53cc'
(
    `pipeline` String,
    `process` String,
    `load_id` String,
    `started_at` DateTime64(3, 'UTC'),
    `target` String,
    `since` DateTime64(3, 'UTC'),
    `until` DateTime64(3, 'UTC')
)
ENGINE = MergeTree
ORDER BY (pipeline, process, started_at)
SETTINGS index_granularity = 8192, auto_statistics_types = '', default_compression_codec = 'LZ4'
COMMENT 'dpone.audit.v1';

INSERT INTO pr1_etl_state.dpone_interval_loads VALUES
('web','visits','20270102T102153-58374664','2027-01-02 10:21:53.850','pr1_web.visits','2025-01-01 00:00:00.000','2026-01-01 00:00:00.000'),('web','visits','20270102T102151-be16e1a5','2027-01-02 10:21:51.871','pr1_web.visits','2025-01-01 00:00:00.000','2026-01-01 00:00:00.000');

CREATE TABLE pr1_etl_state.dpone_journal UUID '128aa934-568b-4be3-b827-a9af3109cadb'
(
    `table_uuid` String,
    `sequence` UInt64,
    `target` String,
    `entry` String,
    `written_at` DateTime('UTC') DEFAULT now()
)
ENGINE = MergeTree
ORDER BY (table_uuid, sequence)
SETTINGS index_granularity = 8192, auto_statistics_types = '', default_compression_codec = 'LZ4'
COMMENT 'dpone.journal.v1';

INSERT INTO pr1_etl_state.dpone_journal VALUES
('39acd47e-3bc7-4d91-b14a-fc46ec5adaa8',1,'pr1_web.visits','{"authored":{"created":true,"definition":"f73cc453f6e40255e955a3f7a39fafb8d9fbef131454818f900762ed9e69d6b5","types":{"__dpone__file":"LowCardinality(Nullable(String))","id":"Nullable(Int64)"}},"made_by":["web/visits","20270102T102151-be16e1a5",1798885311.905024],"own_definition":"f73cc453f6e40255e955a3f7a39fafb8d9fbef131454818f900762ed9e69d6b5","rows":101,"schema":"dpone.journal.v1","sequence":1,"views":{"left":{"marks":{"blocks":{"all":1},"mutation":""},"uuid":"39acd47e-3bc7-4d91-b14a-fc46ec5adaa8"}},"writers":{"web/visits":{"columns":["id","__dpone__file"],"connection":"warehouse","left":{"marks":{"blocks":{"all":1},"mutation":""},"uuid":"39acd47e-3bc7-4d91-b14a-fc46ec5adaa8"},"position":{"columns":["id"],"files":101,"latest":["2025/99.csv","2025/98.csv","2025/97.csv","2025/96.csv","2025/95.csv"],"ledger":{"moved":[],"recent":{},"set":"aecb6a4bacb2a9c2","set_size":101},"untyped":[]}}}}','2027-01-02 10:21:52'),('5ae8d139-bc3a-4969-9143-605db41bd67c',1,'pr1_web.takings','{"made_by":["web/takings","20270102T102151-163e55b7",1798885311.823583],"own_definition":"9fbc8119c3a13f4cdc1f376491ca15cec7dc120021cd2c6db4e85506bd29fd90","schema":"dpone.journal.v1","sequence":1,"view":{"digest":"f4b38a27c0c50c56f90af7ad3780fc6328e7893ea64a039a17450b4a467bdb51","uuid":"5ae8d139-bc3a-4969-9143-605db41bd67c"},"writers":{"web/takings":{"columns":["day","cents"],"connection":"warehouse"}}}','2027-01-02 10:21:51'),('92d43027-b8e4-45ed-8fed-c211eee66e1b',1,'pr1_web.members','{"authored":{"created":true,"definition":"681abf056578ada87ee9ce2327dfd982d74b3d452a807e7eb1fb542eb7b8275f","types":{"email":"Nullable(String)","id":"Int64","plan":"Nullable(String)"}},"made_by":["web/members","20270102T102151-ae50df71",1798885311.179116],"own_definition":"681abf056578ada87ee9ce2327dfd982d74b3d452a807e7eb1fb542eb7b8275f","rows":1,"schema":"dpone.journal.v1","sequence":1,"views":{"left":{"marks":{"blocks":{"all":1},"mutation":""},"uuid":"92d43027-b8e4-45ed-8fed-c211eee66e1b"}},"writers":{"web/members":{"columns":["id","email","plan"],"connection":"warehouse","fingerprint":{"digest":"09374e60902cdd63018284257dc7f9a552b93dff7f9eacd797878a8b952d0693"},"left":{"marks":{"blocks":{"all":1},"mutation":""},"uuid":"92d43027-b8e4-45ed-8fed-c211eee66e1b"},"masks":{"email":"hash bef60057"},"position":{"columns":["ID","EMail","Plan"],"files":1,"latest":["members.csv"],"untyped":[]}}}}','2027-01-02 10:21:51'),('a6df0b11-22a6-4ab3-94b2-546f521142d4',1,'pr1_web.prices','{"authored":{"created":true,"definition":"d513f2ae9fbdec9339ba8c3adeb52273c6502db57fbbc90f7132fb360845c623","types":{"id":"Int64","price":"Nullable(Int64)"}},"made_by":["web/prices","20270102T102151-d4ab6db9",1798885311.170904],"own_definition":"d513f2ae9fbdec9339ba8c3adeb52273c6502db57fbbc90f7132fb360845c623","rows":1,"schema":"dpone.journal.v1","sequence":1,"views":{"left":{"marks":{"blocks":{"all":1},"mutation":""},"uuid":"a6df0b11-22a6-4ab3-94b2-546f521142d4"}},"writers":{"web/prices":{"columns":["id","price"],"connection":"warehouse","left":{"marks":{"blocks":{"all":1},"mutation":""},"uuid":"a6df0b11-22a6-4ab3-94b2-546f521142d4"},"position":{"columns":["id","price"],"files":1,"latest":["prices_2.csv"],"ledger":{"moved":[],"recent":{"prices_2.csv":["14 11b799230cb69fc4267bf7580a789d26","14 11b799230cb69fc4267bf7580a789d26","1798885309","39f0b6d1","2027-01-02 10:21:51.306048"]}},"untyped":[]}}}}','2027-01-02 10:21:51'),('a6df0b11-22a6-4ab3-94b2-546f521142d4',2,'pr1_web.prices','{"authored":{"created":true,"definition":"d513f2ae9fbdec9339ba8c3adeb52273c6502db57fbbc90f7132fb360845c623","types":{"id":"Int64","price":"Nullable(Int64)"}},"made_by":["web/prices","20270102T102151-d4ab6db9",1798885311.170904],"own_definition":"d513f2ae9fbdec9339ba8c3adeb52273c6502db57fbbc90f7132fb360845c623","rows":1,"schema":"dpone.journal.v1","sequence":2,"views":{"left":{"marks":{"blocks":{"all":1},"mutation":""},"uuid":"a6df0b11-22a6-4ab3-94b2-546f521142d4"}},"writers":{"web/prices":{"columns":["id","price"],"connection":"warehouse","fingerprint":{"digest":"69689b092e1ff6ba2f3d82ba334a9a37da4d81c053bbfdfdcfe25e1e73da9d24","since":{"columns":["id","price"],"files":1,"latest":["prices_2.csv"],"ledger":{"moved":[],"recent":{"prices_2.csv":["14 11b799230cb69fc4267bf7580a789d26","14 11b799230cb69fc4267bf7580a789d26","1798885309","39f0b6d1","2027-01-02 10:21:51.306048"]}},"untyped":[]}},"left":{"marks":{"blocks":{"all":1},"mutation":""},"uuid":"a6df0b11-22a6-4ab3-94b2-546f521142d4"},"position":{"columns":["id","price"],"files":1,"latest":["prices_2.csv"],"ledger":{"moved":[],"recent":{"prices_2.csv":["14 11b799230cb69fc4267bf7580a789d26","14 11b799230cb69fc4267bf7580a789d26","1798885309","39f0b6d1","2027-01-02 10:21:51.306048"]}},"untyped":[]}}}}','2027-01-02 10:21:53'),('d3122c4a-dd79-4fdc-ba2b-23ecfeb7b427',1,'pr1_web.sales','{"authored":{"created":true,"definition":"9609ea17ede26ea27d4485ad0c0f044c3429264a070750bbef165e8c1af16a51","design":{"codecs":{"amount":"ZSTD(3)"},"comment":"One row per sale.","indexes":{"by_amount":"amount TYPE minmax"},"settings":{"index_granularity":4096},"ttl":"day + INTERVAL 100 YEAR"},"types":{"amount":"Int32","day":"Date32","id":"Int32"}},"made_by":["web/sales","20270102T102151-fbb63d04",1798885311.437079],"own_definition":"9609ea17ede26ea27d4485ad0c0f044c3429264a070750bbef165e8c1af16a51","rows":3,"schema":"dpone.journal.v1","sequence":1,"views":{"census":{"at":1798885311,"by_part":true,"ends":"least(1099511627776, ifNull(if(1, toInt64(toDateTime64(if((toYear(day + toIntervalYear(100)) + 1) < toYear(day), toDate(\'2105-12-31\'), day + toIntervalYear(100)), 0)), NULL), 1099511627776))","latest":{"4891363200":4891363200,"4891449600":4891449600},"rows":{"4891363200":2,"4891449600":1}},"left":{"marks":{"blocks":{"all":1},"mutation":""},"uuid":"d3122c4a-dd79-4fdc-ba2b-23ecfeb7b427"}},"writers":{"web/sales":{"columns":["id","day","amount"],"connection":"warehouse","fingerprint":{"digest":"12ece113fd2510d6000608eaf08df8b2aea5814905ca0fc9e99e72e3155a4eab"},"left":{"marks":{"blocks":{"all":1},"mutation":""},"uuid":"d3122c4a-dd79-4fdc-ba2b-23ecfeb7b427"},"position":{"evidence":{"columns":"6f2d4c7c36ddb2a1","columns of the table":"f62c3176e5a369de","pipeline":"b16dca59de5ad5d4","pipeline deletes":"True","server":"1798885309.883493 1798885309.544408 5","table":"16384","table 16384":"16384"},"log":{"horizon":728,"read_at":1798885311,"setup":"94e770f24dd3f83d","version":728},"version":728}}}}','2027-01-02 10:21:51'),('4d148b9d-73d0-41eb-9892-24f9650997a4',2,'pr1_web.members','{"authored":{"created":true,"definition":"681abf056578ada87ee9ce2327dfd982d74b3d452a807e7eb1fb542eb7b8275f","types":{"email":"Nullable(String)","id":"Int64","plan":"Nullable(String)"}},"made_by":["web/members","20270102T102152-cdb58130",1798885313.025561],"own_definition":"681abf056578ada87ee9ce2327dfd982d74b3d452a807e7eb1fb542eb7b8275f","replaced":{"marks":{"blocks":{"all":1},"mutation":""},"uuid":"92d43027-b8e4-45ed-8fed-c211eee66e1b"},"rows":2,"schema":"dpone.journal.v1","sequence":2,"views":{"left":{"marks":{"blocks":{"all":1},"mutation":""},"uuid":"4d148b9d-73d0-41eb-9892-24f9650997a4"}},"writers":{"web/members":{"columns":["id","email","plan"],"connection":"warehouse","fingerprint":{"digest":"50f6379f7e0cfcc6d958b6685706ca99fed203b11d03c7bef4ab0644d2b6e30c"},"left":{"marks":{"blocks":{"all":1},"mutation":""},"uuid":"4d148b9d-73d0-41eb-9892-24f9650997a4"},"masks":{"email":"hash bef60057"},"position":{"columns":["ID","EMail","Plan"],"files":1,"latest":["members.csv"],"untyped":[]}}}}','2027-01-02 10:21:53'),('1641ffd3-60a4-44de-aa27-9743b32332ef',3,'pr1_web.sales','{"authored":{"created":true,"definition":"9609ea17ede26ea27d4485ad0c0f044c3429264a070750bbef165e8c1af16a51","design":{"codecs":{"amount":"ZSTD(3)"},"comment":"One row per sale.","indexes":{"by_amount":"amount TYPE minmax"},"settings":{"index_granularity":4096},"ttl":"day + INTERVAL 100 YEAR"},"types":{"amount":"Int32","day":"Date32","id":"Int32"}},"made_by":["web/sales","20270102T102153-f749f96f",1798885313.325714],"own_definition":"9609ea17ede26ea27d4485ad0c0f044c3429264a070750bbef165e8c1af16a51","replaced":{"marks":{"blocks":{"all":1},"mutation":""},"uuid":"d3122c4a-dd79-4fdc-ba2b-23ecfeb7b427"},"rows":3,"schema":"dpone.journal.v1","sequence":3,"views":{"census":{"at":1798885312,"by_part":true,"ends":"least(1099511627776, ifNull(if(1, toInt64(toDateTime64(if((toYear(day + toIntervalYear(100)) + 1) < toYear(day), toDate(\'2105-12-31\'), day + toIntervalYear(100)), 0)), NULL), 1099511627776))","latest":{"4891363200":4891363200,"4891449600":4891449600},"rows":{"4891363200":2,"4891449600":1}},"derived":{"pr1_web.daily":{"by":"9b3628e4a8a4361fa3f96591def0ae8536b69d977fc7bb8fe6dbd16c1390941e","left":{"marks":{"blocks":{"all":1},"mutation":""},"uuid":"1da9fc41-7de8-4f91-9ead-aa315086cd76"},"rows":2}},"left":{"marks":{"blocks":{"all":3},"mutation":"00000000000000000000000000mutation_2.txt"},"uuid":"1641ffd3-60a4-44de-aa27-9743b32332ef"}},"writers":{"web/sales":{"columns":["id","day","amount"],"connection":"warehouse","fingerprint":{"digest":"739bb21a28abeb13d1536eee7e6704d3bf7f3fb4c7db4bffa5a254c696b65b59"},"left":{"marks":{"blocks":{"all":3},"mutation":"00000000000000000000000000mutation_2.txt"},"uuid":"1641ffd3-60a4-44de-aa27-9743b32332ef"},"position":{"evidence":{"columns":"6f2d4c7c36ddb2a1","columns of the table":"f62c3176e5a369de","pipeline":"b16dca59de5ad5d4","pipeline deletes":"True","server":"1798885309.883493 1798885309.544408 5","table":"16384","table 16384":"16384","target":"True"},"log":{"horizon":729,"read_at":1798885312,"setup":"94e770f24dd3f83d","version":729},"version":729}}}}','2027-01-02 10:21:53'),('507fce4c-e01c-4705-80cc-9f50f1c20d85',2,'pr1_web.visits','{"authored":{"created":true,"definition":"f73cc453f6e40255e955a3f7a39fafb8d9fbef131454818f900762ed9e69d6b5","types":{"__dpone__file":"LowCardinality(Nullable(String))","id":"Nullable(Int64)"}},"made_by":["web/visits","20270102T102153-58374664",1798885313.871917],"own_definition":"f73cc453f6e40255e955a3f7a39fafb8d9fbef131454818f900762ed9e69d6b5","replaced":{"marks":{"blocks":{"all":1},"mutation":""},"uuid":"39acd47e-3bc7-4d91-b14a-fc46ec5adaa8"},"rows":102,"schema":"dpone.journal.v1","sequence":2,"views":{"left":{"marks":{"blocks":{"all":2},"mutation":""},"uuid":"507fce4c-e01c-4705-80cc-9f50f1c20d85"}},"writers":{"web/visits":{"columns":["id","__dpone__file"],"connection":"warehouse","left":{"marks":{"blocks":{"all":2},"mutation":""},"uuid":"507fce4c-e01c-4705-80cc-9f50f1c20d85"},"position":{"columns":["id"],"files":102,"latest":["2025/101.csv","2025/99.csv","2025/98.csv","2025/97.csv","2025/96.csv"],"ledger":{"moved":[],"recent":{"2025/101.csv":["7 a0fe78cc52c6a22a9207b8bd75a4e40a","7 a0fe78cc52c6a22a9207b8bd75a4e40a","1798885312","9ae4c08d","2027-01-02 10:21:53.902604"],"2025/50.csv":["9ae4c08d 1:0EDA85B643F7700E","6 8da97977149f70199fac59a45abd15af","1798885309","9ae4c08d","2027-01-02 10:21:51.927776"]},"set":"aecb6a4bacb2a9c2","set_size":101},"untyped":[]}}}}','2027-01-02 10:21:54'),('1641ffd3-60a4-44de-aa27-9743b32332ef',2,'pr1_web.sales','{"authored":{"created":true,"definition":"9609ea17ede26ea27d4485ad0c0f044c3429264a070750bbef165e8c1af16a51","design":{"codecs":{"amount":"ZSTD(3)"},"comment":"One row per sale.","indexes":{"by_amount":"amount TYPE minmax"},"settings":{"index_granularity":4096},"ttl":"day + INTERVAL 100 YEAR"},"types":{"amount":"Int32","day":"Date32","id":"Int32"}},"made_by":["web/sales","20270102T102153-f749f96f",1798885313.325714],"own_definition":"9609ea17ede26ea27d4485ad0c0f044c3429264a070750bbef165e8c1af16a51","replaced":{"marks":{"blocks":{"all":1},"mutation":""},"uuid":"d3122c4a-dd79-4fdc-ba2b-23ecfeb7b427"},"rows":3,"schema":"dpone.journal.v1","sequence":2,"views":{"census":{"at":1798885312,"by_part":true,"ends":"least(1099511627776, ifNull(if(1, toInt64(toDateTime64(if((toYear(day + toIntervalYear(100)) + 1) < toYear(day), toDate(\'2105-12-31\'), day + toIntervalYear(100)), 0)), NULL), 1099511627776))","latest":{"4891363200":4891363200,"4891449600":4891449600},"rows":{"4891363200":2,"4891449600":1}},"left":{"marks":{"blocks":{"all":3},"mutation":"00000000000000000000000000mutation_2.txt"},"uuid":"1641ffd3-60a4-44de-aa27-9743b32332ef"},"owed":[{"derived_by":"9b3628e4a8a4361fa3f96591def0ae8536b69d977fc7bb8fe6dbd16c1390941e","found":{"marks":{"blocks":{},"mutation":""},"uuid":"1da9fc41-7de8-4f91-9ead-aa315086cd76"},"label":"pr1_web.daily","partitions":["all"],"rows_in":"__dpone_895d8541cb28_1654eaeb5c5d_db17e318","table":{"name":"daily","schema_name":"pr1_web"}}]},"writers":{"web/sales":{"columns":["id","day","amount"],"connection":"warehouse","fingerprint":{"digest":"739bb21a28abeb13d1536eee7e6704d3bf7f3fb4c7db4bffa5a254c696b65b59"},"left":{"marks":{"blocks":{"all":3},"mutation":"00000000000000000000000000mutation_2.txt"},"uuid":"1641ffd3-60a4-44de-aa27-9743b32332ef"},"position":{"evidence":{"columns":"6f2d4c7c36ddb2a1","columns of the table":"f62c3176e5a369de","pipeline":"b16dca59de5ad5d4","pipeline deletes":"True","server":"1798885309.883493 1798885309.544408 5","table":"16384","table 16384":"16384","target":"True"},"log":{"horizon":729,"read_at":1798885312,"setup":"94e770f24dd3f83d","version":729},"version":729}}}}','2027-01-02 10:21:53');

CREATE TABLE pr1_etl_state.dpone_loads UUID '2b6c4569-496d-4625-9fba-b0e98fdf905d'
(
    `pipeline` String,
    `process` String,
    `load_id` String,
    `started_at` DateTime64(3, 'UTC'),
    `run_id` String,
    `target` String,
    `status` String,
    `rows_read` UInt64,
    `rows_loaded` UInt64,
    `rows_rejected` UInt64,
    `rows_written` UInt64,
    `rows_deleted` UInt64,
    `target_rows` Nullable(UInt64),
    `adjusted_values` UInt64,
    `watermark` String,
    `seconds` Float64,
    `error_code` String,
    `error` String
)
ENGINE = MergeTree
ORDER BY (pipeline, process, started_at)
SETTINGS index_granularity = 8192, auto_statistics_types = '', default_compression_codec = 'LZ4'
COMMENT 'dpone.audit.v1';

INSERT INTO pr1_etl_state.dpone_loads VALUES
('web','sales','20270102T102153-f749f96f','2027-01-02 10:21:53.153','','pr1_web.sales','loaded',3,3,0,1,0,3,0,'',0.578,'',''),('web','takings','20270102T102153-049627ab','2027-01-02 10:21:53.732','','pr1_web.takings','unchanged',0,0,0,0,0,NULL,0,'',0.092,'',''),('web','visits','20270102T102153-58374664','2027-01-02 10:21:53.825','','pr1_web.visits','loaded',1,1,0,1,0,102,0,'',0.222,'',''),('web','members','20270102T102151-ae50df71','2027-01-02 10:21:51.035','','pr1_web.members','loaded',1,1,0,1,0,1,0,'',0.278,'',''),('web','members','20270102T102152-cdb58130','2027-01-02 10:21:52.822','','pr1_web.members','loaded',1,1,0,1,0,2,0,'',0.331,'',''),('web','prices','20270102T102151-d4ab6db9','2027-01-02 10:21:51.036','','pr1_web.prices','loaded',1,1,0,1,0,1,0,'',0.343,'',''),('web','sales','20270102T102151-fbb63d04','2027-01-02 10:21:51.380','','pr1_web.sales','loaded',3,3,0,3,0,3,0,'',0.298,'',''),('web','takings','20270102T102151-163e55b7','2027-01-02 10:21:51.679','','pr1_web.takings','loaded',0,0,0,0,0,NULL,0,'',0.17,'',''),('web','visits','20270102T102151-be16e1a5','2027-01-02 10:21:51.849','','pr1_web.visits','loaded',101,101,0,101,0,101,0,'',0.353,'',''),('web','prices','20270102T102152-27023bb5','2027-01-02 10:21:52.823','','pr1_web.prices','unchanged',0,0,0,0,0,1,0,'',0.263,'','');

CREATE TABLE pr1_etl_state.dpone_partial_loads UUID 'cf9263cd-ed1f-4aa5-8ed3-a62192b5d579'
(
    `pipeline` String,
    `process` String,
    `load_id` String,
    `started_at` DateTime64(3, 'UTC'),
    `covers_until` DateTime64(3, 'UTC')
)
ENGINE = MergeTree
ORDER BY (pipeline, process, started_at)
SETTINGS index_granularity = 8192, auto_statistics_types = '', default_compression_codec = 'LZ4'
COMMENT 'dpone.audit.v1';

INSERT INTO pr1_etl_state.dpone_partial_loads VALUES
('web','visits','20270102T102153-58374664','2027-01-02 10:21:53.825','2026-01-01 00:00:00.000'),('web','visits','20270102T102151-be16e1a5','2027-01-02 10:21:51.849','2026-01-01 00:00:00.000');
