CREATE DATABASE shop;

CREATE TABLE shop.orders UUID 'd3b2c825-b51f-46a2-8238-3fdc4cc55127'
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

CREATE TABLE analytics.orders UUID 'ce5621c6-f4a6-48d4-a59b-97c1ff349eac'
(
    `id` Int64,
    `status` String,
    `updated_at` DateTime('UTC')
)
ENGINE = MergeTree
ORDER BY (id)
SETTINGS allow_nullable_key = 1, index_granularity = 8192, auto_statistics_types = '', default_compression_codec = 'LZ4';

INSERT INTO analytics.orders VALUES
(1,'paid','2025-01-01 10:00:00'),(3,'placed','2025-01-03 10:00:00');

CREATE DATABASE etl_state;

CREATE TABLE etl_state.dpone_gates UUID 'be62bd35-0368-4e6e-b8d1-a2c91d5f2455'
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
('orders','orders','20270101T101840-bed84df0','2027-01-01 10:18:40.421','accepted_values_status','accepted_values','error',true,'');

CREATE TABLE etl_state.dpone_journal UUID '66dff408-a627-4b66-a079-64db3bcc38d3'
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
('ce5621c6-f4a6-48d4-a59b-97c1ff349eac',1,'analytics.orders','{"authored":{"created":true,"definition":"c469b8a62c954fa9f15bcde75241a7f16294201b8279cf503b3e15cca118218e","types":{"id":"Int64","status":"String","updated_at":"DateTime(\'UTC\')"}},"made_by":["orders/orders","20270101T101840-bed84df0",1798798721.0708],"own_definition":"c469b8a62c954fa9f15bcde75241a7f16294201b8279cf503b3e15cca118218e","rows":2,"schema":"dpone.journal.v1","sequence":1,"views":{"left":{"marks":{"blocks":{"all":1},"mutation":""},"uuid":"ce5621c6-f4a6-48d4-a59b-97c1ff349eac"}},"writers":{"orders/orders":{"columns":["id","status","updated_at"],"connection":"warehouse","position":{"evidence":{"columns":"c19253b5751134a0","pipeline":"89959bf6a7049443"},"marks":[[0,"2025-01-03 10:00:00"]],"read_at":1798798720,"signature":"fc9c68394be393a1453fc1ceaa1f9ab9ebed7c054f15f705d83d12e8e564c0a2"},"rejected":"b30d266bcab3"}}}','2027-01-01 10:18:41');

CREATE TABLE etl_state.dpone_loads UUID '6cf2722d-6b7f-4a01-beac-d9ba41e57b6e'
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
('orders','orders','20270101T101840-bed84df0','2027-01-01 10:18:40.421','','analytics.orders','loaded',3,2,1,2,0,2,0,'2025-01-03 10:00:00',1.141,'','');

CREATE TABLE etl_state.dpone_rejected UUID '60262c0e-01d0-40d6-9328-5af91acc1b04'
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
('b30d266bcab3','analytics.orders','20270101T101840-bed84df0','2027-01-01 10:18:41','(2)','failed the gate accepted_values_status',{'id':'2','status':'lost','updated_at':'2025-01-02 10:00:00Z'});

CREATE DATABASE pr1_web;

CREATE TABLE pr1_web.daily UUID '2dc8707d-dadf-4339-9819-13b3ac0284e4'
(
    `day` Date32,
    `total` Int64
)
ENGINE = SummingMergeTree
ORDER BY day
SETTINGS index_granularity = 8192, auto_statistics_types = '', default_compression_codec = 'LZ4';

INSERT INTO pr1_web.daily VALUES
('2025-01-01',35),('2025-01-02',5);

CREATE TABLE pr1_web.members UUID '08beb2f0-ffa5-453e-980c-d87091946687'
(
    `id` Int64,
    `email` Nullable(String),
    `plan` Nullable(String),
    `__dpone__valid_from` DateTime64(6, 'UTC'),
    `__dpone__valid_to` Nullable(DateTime64(6, 'UTC'))
)
ENGINE = MergeTree
ORDER BY (id)
SETTINGS allow_nullable_key = 1, index_granularity = 8192, auto_statistics_types = '', default_compression_codec = 'LZ4';

INSERT INTO pr1_web.members VALUES
(1,'e2a483138def8c0632ecfb9d39216af43037e52a1068193363348701c9ec6668','paid','2027-01-01 10:18:54.447783',NULL),(1,'e2a483138def8c0632ecfb9d39216af43037e52a1068193363348701c9ec6668','free','2027-01-01 10:18:48.133036','2027-01-01 10:18:54.447783');

CREATE TABLE pr1_web.sales UUID '817e72b8-83cf-40fb-a6d7-206f16e3fcde'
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
(1,'2025-01-01',10),(3,'2025-01-02',5),(2,'2025-01-01',25);

CREATE TABLE pr1_web.visits UUID '4677543d-c881-4a44-b166-f73fdf8c1096'
(
    `id` Nullable(Int64),
    `__dpone__file` LowCardinality(Nullable(String))
)
ENGINE = MergeTree
ORDER BY tuple()
SETTINGS allow_nullable_key = 1, index_granularity = 8192, auto_statistics_types = '', default_compression_codec = 'LZ4';

INSERT INTO pr1_web.visits VALUES
(0,'visits/0.csv'),(1,'visits/1.csv'),(10,'visits/10.csv'),(100,'visits/100.csv'),(11,'visits/11.csv'),(12,'visits/12.csv'),(13,'visits/13.csv'),(14,'visits/14.csv'),(15,'visits/15.csv'),(16,'visits/16.csv'),(17,'visits/17.csv'),(18,'visits/18.csv'),(19,'visits/19.csv'),(2,'visits/2.csv'),(20,'visits/20.csv'),(21,'visits/21.csv'),(22,'visits/22.csv'),(23,'visits/23.csv'),(24,'visits/24.csv'),(25,'visits/25.csv'),(26,'visits/26.csv'),(27,'visits/27.csv'),(28,'visits/28.csv'),(29,'visits/29.csv'),(3,'visits/3.csv'),(30,'visits/30.csv'),(31,'visits/31.csv'),(32,'visits/32.csv'),(33,'visits/33.csv'),(34,'visits/34.csv'),(35,'visits/35.csv'),(36,'visits/36.csv'),(37,'visits/37.csv'),(38,'visits/38.csv'),(39,'visits/39.csv'),(4,'visits/4.csv'),(40,'visits/40.csv'),(41,'visits/41.csv'),(42,'visits/42.csv'),(43,'visits/43.csv'),(44,'visits/44.csv'),(45,'visits/45.csv'),(46,'visits/46.csv'),(47,'visits/47.csv'),(48,'visits/48.csv'),(49,'visits/49.csv'),(5,'visits/5.csv'),(50,'visits/50.csv'),(51,'visits/51.csv'),(52,'visits/52.csv'),(53,'visits/53.csv'),(54,'visits/54.csv'),(55,'visits/55.csv'),(56,'visits/56.csv'),(57,'visits/57.csv'),(58,'visits/58.csv'),(59,'visits/59.csv'),(6,'visits/6.csv'),(60,'visits/60.csv'),(61,'visits/61.csv'),(62,'visits/62.csv'),(63,'visits/63.csv'),(64,'visits/64.csv'),(65,'visits/65.csv'),(66,'visits/66.csv'),(67,'visits/67.csv'),(68,'visits/68.csv'),(69,'visits/69.csv'),(7,'visits/7.csv'),(70,'visits/70.csv'),(71,'visits/71.csv'),(72,'visits/72.csv'),(73,'visits/73.csv'),(74,'visits/74.csv'),(75,'visits/75.csv'),(76,'visits/76.csv'),(77,'visits/77.csv'),(78,'visits/78.csv'),(79,'visits/79.csv'),(8,'visits/8.csv'),(80,'visits/80.csv'),(81,'visits/81.csv'),(82,'visits/82.csv'),(83,'visits/83.csv'),(84,'visits/84.csv'),(85,'visits/85.csv'),(86,'visits/86.csv'),(87,'visits/87.csv'),(88,'visits/88.csv'),(89,'visits/89.csv'),(9,'visits/9.csv'),(90,'visits/90.csv'),(91,'visits/91.csv'),(92,'visits/92.csv'),(93,'visits/93.csv'),(94,'visits/94.csv'),(95,'visits/95.csv'),(96,'visits/96.csv'),(97,'visits/97.csv'),(98,'visits/98.csv'),(99,'visits/99.csv'),(101,'visits/101.csv');

CREATE VIEW pr1_web.takings UUID 'b5916d52-d471-48be-a7ee-401293b09d36'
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

CREATE MATERIALIZED VIEW pr1_web.to_daily UUID '38773970-39c1-4598-97bf-45ac07279214' TO pr1_web.daily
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

CREATE TABLE pr1_etl_state.dpone_changes UUID '8f74bca6-e46d-4ce1-ba19-1920d71fcc76'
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
('dpone_prpr1582e_297854 1798798722.797428 1798798721.990583 5','16384',728,'{"id": "2"}','','2027-01-01 10:18:55'),('dpone_prpr1582e_297854 1798798722.797428 1798798721.990583 5','*',727,'','the log is read for the first time since the server started','2027-01-01 10:18:49'),('dpone_prpr1582e_297854 1798798722.797428 1798798721.990583 5','position',22107896,'','','2027-01-01 10:18:55'),('dpone_prpr1582e_297854 1798798722.797428 1798798721.990583 5','position',22107768,'','','2027-01-01 10:18:49');

CREATE TABLE pr1_etl_state.dpone_files UUID '04662c45-be86-4839-b7c8-825a01ee317e'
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
('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/0.csv','5 e3f04f894b179e990f1b55174779f4fd','5 e3f04f894b179e990f1b55174779f4fd','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/1.csv','5 bc9280dfc1d4e67233f138f5bbbf0951','5 bc9280dfc1d4e67233f138f5bbbf0951','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/10.csv','6 522163fdd8c503df583ca464d6d9a5cf','6 522163fdd8c503df583ca464d6d9a5cf','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/100.csv','7 fcac1b3d5580f20c154ae4fcb6658d77','7 fcac1b3d5580f20c154ae4fcb6658d77','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/11.csv','6 97482159e4b5995129631ba6529f0217','6 97482159e4b5995129631ba6529f0217','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/12.csv','6 a2058bc4d1175d068bc3758c62c857b2','6 a2058bc4d1175d068bc3758c62c857b2','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/13.csv','6 12cc4e0a432907bb50830f82d387671b','6 12cc4e0a432907bb50830f82d387671b','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/14.csv','6 14d9763fb6cc97c434bb036023bc369d','6 14d9763fb6cc97c434bb036023bc369d','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/15.csv','6 050fc4104f93460b8df117561a92c773','6 050fc4104f93460b8df117561a92c773','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/16.csv','6 68739f55129c6676482884c578028599','6 68739f55129c6676482884c578028599','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/17.csv','6 1913325550d1c238b212cbc810c83169','6 1913325550d1c238b212cbc810c83169','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/18.csv','6 24344a745f787ea5d8bf7cdeacadf9c3','6 24344a745f787ea5d8bf7cdeacadf9c3','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/19.csv','6 e99093daaa77e5e4da03650de3527a5a','6 e99093daaa77e5e4da03650de3527a5a','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/2.csv','5 32b03f9245f83143499c9adb83d6a2e0','5 32b03f9245f83143499c9adb83d6a2e0','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/20.csv','6 88f4f1d09e73e0a8bf95e6e4b2bc6880','6 88f4f1d09e73e0a8bf95e6e4b2bc6880','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/21.csv','6 980a37a59e717bf41f40c4636923be9a','6 980a37a59e717bf41f40c4636923be9a','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/22.csv','6 9e4af0c8faa345ea99c57a7fdee6751f','6 9e4af0c8faa345ea99c57a7fdee6751f','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/23.csv','6 ea0281709f73b84ac696a42a8416bfd8','6 ea0281709f73b84ac696a42a8416bfd8','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/24.csv','6 6a8cf641a59b51fbc7179b499a2f5478','6 6a8cf641a59b51fbc7179b499a2f5478','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/25.csv','6 3c0d253cd8e4f5c576b7ac1fb69ba39b','6 3c0d253cd8e4f5c576b7ac1fb69ba39b','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/26.csv','6 855a5127ae88e5f8e79d81aec95c6ca3','6 855a5127ae88e5f8e79d81aec95c6ca3','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/27.csv','6 cbb4b3bd86afeea4609596f1a40d671c','6 cbb4b3bd86afeea4609596f1a40d671c','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/28.csv','6 35ce9d2c56ce4559d26722f7989a4b4f','6 35ce9d2c56ce4559d26722f7989a4b4f','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/29.csv','6 094f8977062917bd3cb4dc189503d6d2','6 094f8977062917bd3cb4dc189503d6d2','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/3.csv','5 09c9d4cfd083b2998c3576100af76b0a','5 09c9d4cfd083b2998c3576100af76b0a','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/30.csv','6 a7c75f131ea01342376ce21ea76970ce','6 a7c75f131ea01342376ce21ea76970ce','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/31.csv','6 d24de46f6801bba4a7f871c807a95d08','6 d24de46f6801bba4a7f871c807a95d08','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/32.csv','6 f865d58b762abfa86f04cea4f035cfa9','6 f865d58b762abfa86f04cea4f035cfa9','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/33.csv','6 ad1dd9c0a7e7679a783b9f077402c4f9','6 ad1dd9c0a7e7679a783b9f077402c4f9','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/34.csv','6 74b6604e441491f04732ad7ac032bc89','6 74b6604e441491f04732ad7ac032bc89','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/35.csv','6 039be510c332cadfbaf45d04e029f8a1','6 039be510c332cadfbaf45d04e029f8a1','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/36.csv','6 77ca6d9e319426d4eb5ae37adfb0e5aa','6 77ca6d9e319426d4eb5ae37adfb0e5aa','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/37.csv','6 c5a69b0927df0fb4eb6a25d16cfe1bee','6 c5a69b0927df0fb4eb6a25d16cfe1bee','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/38.csv','6 3f15fbd653ca718fa3ef7c8c5f2d3ae9','6 3f15fbd653ca718fa3ef7c8c5f2d3ae9','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/39.csv','6 0b3e8b1eb5d4c09020aa4cbcde7726f3','6 0b3e8b1eb5d4c09020aa4cbcde7726f3','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/4.csv','5 f8625ec4513bc88a64953daf57487680','5 f8625ec4513bc88a64953daf57487680','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/40.csv','6 aa7ea63c2cb4a1ea388c42a0e331b77d','6 aa7ea63c2cb4a1ea388c42a0e331b77d','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/41.csv','6 194a9690ea3df401675048258b14ddec','6 194a9690ea3df401675048258b14ddec','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/42.csv','6 a4b696b93780cb322ce5ff1f6231712e','6 a4b696b93780cb322ce5ff1f6231712e','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/43.csv','6 f8a1cb580b2599d6037598025114b213','6 f8a1cb580b2599d6037598025114b213','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/44.csv','6 084584365faf2089b1a3f0c2aab69454','6 084584365faf2089b1a3f0c2aab69454','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/45.csv','6 dc99240434c746c826f6c5221238c1bd','6 dc99240434c746c826f6c5221238c1bd','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/46.csv','6 4d88b86fc22ae8055678350ecc56f473','6 4d88b86fc22ae8055678350ecc56f473','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/47.csv','6 973a0be5662e77fbfa8b0b13e7d5fd12','6 973a0be5662e77fbfa8b0b13e7d5fd12','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/48.csv','6 b560324bfa2826a90ebc515b708d44bb','6 b560324bfa2826a90ebc515b708d44bb','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/49.csv','6 dcda5300aa75eb5896242862a05fe628','6 dcda5300aa75eb5896242862a05fe628','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/5.csv','5 e2bba42ee9a5856a98e38f92f3e8fdd5','5 e2bba42ee9a5856a98e38f92f3e8fdd5','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/50.csv','6 8da97977149f70199fac59a45abd15af','6 8da97977149f70199fac59a45abd15af','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/51.csv','6 547d4a2aaea3355c3b7fd8cd397bf2b2','6 547d4a2aaea3355c3b7fd8cd397bf2b2','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/52.csv','6 0fa95d312b0736b39df5a018a9aec5c1','6 0fa95d312b0736b39df5a018a9aec5c1','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/53.csv','6 54b0d21d61f3f53d60894b16c23ce2d0','6 54b0d21d61f3f53d60894b16c23ce2d0','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/54.csv','6 90ec153c28243115b47ba0c4202fc6dc','6 90ec153c28243115b47ba0c4202fc6dc','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/55.csv','6 0f08baf07c661c588f2bd425c96ac0d9','6 0f08baf07c661c588f2bd425c96ac0d9','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/56.csv','6 b41a308bb6ff7fffb5a8f2801c8865b4','6 b41a308bb6ff7fffb5a8f2801c8865b4','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/57.csv','6 2cc63993df450006244be6b3638db1d9','6 2cc63993df450006244be6b3638db1d9','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/58.csv','6 35bfd7c9f54a31a0005f73b36dac678e','6 35bfd7c9f54a31a0005f73b36dac678e','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/59.csv','6 a21cbe1a18f57dc2c7ecea8075c9f1c7','6 a21cbe1a18f57dc2c7ecea8075c9f1c7','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/6.csv','5 fec829fcf227d062fcf29960d877287b','5 fec829fcf227d062fcf29960d877287b','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/60.csv','6 f6d5a8134a94336e616f09799523103c','6 f6d5a8134a94336e616f09799523103c','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/61.csv','6 7893bcd38eaa7463f5623a2e4a15c360','6 7893bcd38eaa7463f5623a2e4a15c360','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/62.csv','6 f47ec25e84a7d5c3a7c7f15a27cccd57','6 f47ec25e84a7d5c3a7c7f15a27cccd57','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/63.csv','6 8186897f3706366558513f2edf516199','6 8186897f3706366558513f2edf516199','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/64.csv','6 d6d8522c14a3dda1feadd879267f10b4','6 d6d8522c14a3dda1feadd879267f10b4','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/65.csv','6 0355f51a417d86f5d60aea2d7b9f141c','6 0355f51a417d86f5d60aea2d7b9f141c','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/66.csv','6 5602aa405b6e08bac59767017baa80e6','6 5602aa405b6e08bac59767017baa80e6','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/67.csv','6 7d8b2929d537fb4da3b6a7ea9620ad1e','6 7d8b2929d537fb4da3b6a7ea9620ad1e','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/68.csv','6 37d83a02c9d7e7c4db83e3dd411f21be','6 37d83a02c9d7e7c4db83e3dd411f21be','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/69.csv','6 b151c780a4987a7000ff6d6accfd99b6','6 b151c780a4987a7000ff6d6accfd99b6','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/7.csv','5 619210b49e746d02ee3362c2f328c9cc','5 619210b49e746d02ee3362c2f328c9cc','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/70.csv','6 9e62ec7c10f9a5ff2d3cca01f76d9ad4','6 9e62ec7c10f9a5ff2d3cca01f76d9ad4','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/71.csv','6 f483937f43b32937a879603156db228d','6 f483937f43b32937a879603156db228d','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/72.csv','6 c60c1368d35249c513b6707249963de5','6 c60c1368d35249c513b6707249963de5','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/73.csv','6 1492f685da870bd1408adfe85b9ca062','6 1492f685da870bd1408adfe85b9ca062','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/74.csv','6 1a29650fb119c8d923c973aba6353b4d','6 1a29650fb119c8d923c973aba6353b4d','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/75.csv','6 d819bc69d0e6b5839d5c2add65a3b0ff','6 d819bc69d0e6b5839d5c2add65a3b0ff','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/76.csv','6 489dbea2d624ff0fd38a5c54047b9c0f','6 489dbea2d624ff0fd38a5c54047b9c0f','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/77.csv','6 790218a310ec14b571fc4f4275ef8c8e','6 790218a310ec14b571fc4f4275ef8c8e','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/78.csv','6 4c1c5978a782f2dda54bf31a470c370e','6 4c1c5978a782f2dda54bf31a470c370e','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/79.csv','6 9f4bc8dbfbba6b95fcb228988c746d75','6 9f4bc8dbfbba6b95fcb228988c746d75','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/8.csv','5 235d8f6bc8188353f649b84410808093','5 235d8f6bc8188353f649b84410808093','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/80.csv','6 f6dc24aab2f135bcec223b0085c03776','6 f6dc24aab2f135bcec223b0085c03776','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/81.csv','6 9a65c65d89aedf7af6b96e07184229d0','6 9a65c65d89aedf7af6b96e07184229d0','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/82.csv','6 27ea51a81d5daa676aefb568879de53e','6 27ea51a81d5daa676aefb568879de53e','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/83.csv','6 7d399297eb94757708ef5999562e189a','6 7d399297eb94757708ef5999562e189a','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/84.csv','6 f79841c4fd25bdf56c437dfa70d6662b','6 f79841c4fd25bdf56c437dfa70d6662b','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/85.csv','6 32907120e0b34d2ab2d506bab636b2bd','6 32907120e0b34d2ab2d506bab636b2bd','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/86.csv','6 d006d20aee62beb77628e9ef90ba8a03','6 d006d20aee62beb77628e9ef90ba8a03','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/87.csv','6 4cb03501d58bcecf42ec2e5d51d221ce','6 4cb03501d58bcecf42ec2e5d51d221ce','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/88.csv','6 3cc9fac406a54f80164fcc9d1985c79c','6 3cc9fac406a54f80164fcc9d1985c79c','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/89.csv','6 b22d6a4203a359dc941b580583d9d453','6 b22d6a4203a359dc941b580583d9d453','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/9.csv','5 edf373578824f148c030f90f819a66c0','5 edf373578824f148c030f90f819a66c0','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/90.csv','6 008b5bfce4d94fdef3b84f67fdc5dbf6','6 008b5bfce4d94fdef3b84f67fdc5dbf6','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/91.csv','6 61a9e9b3729aad3b971091e50b991de2','6 61a9e9b3729aad3b971091e50b991de2','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/92.csv','6 e23c45ab102a67c24af22a639120267b','6 e23c45ab102a67c24af22a639120267b','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/93.csv','6 54772b24a3a067920c678659c156b16c','6 54772b24a3a067920c678659c156b16c','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/94.csv','6 d3cbdefaaa68deb92479092740c0f86e','6 d3cbdefaaa68deb92479092740c0f86e','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/95.csv','6 c57c67ff6654512b1d4a74885fb4a650','6 c57c67ff6654512b1d4a74885fb4a650','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/96.csv','6 c29f86e80c5bfacee9a50a84e20c35f9','6 c29f86e80c5bfacee9a50a84e20c35f9','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/97.csv','6 8ca1483a1ac1ffb45a489e73fd9586d2','6 8ca1483a1ac1ffb45a489e73fd9586d2','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/98.csv','6 78d065d1dec49d972290d1bfc6b728e3','6 78d065d1dec49d972290d1bfc6b728e3','1798798722','9ae4c08d','2027-01-01 10:18:50'),('c3a3a7aa245dfc35','pr1_web.visits','web/visits','visits/99.csv','6 3fbd3f4275618ff034eae8c507ae7846','6 3fbd3f4275618ff034eae8c507ae7846','1798798722','9ae4c08d','2027-01-01 10:18:50');

CREATE TABLE pr1_etl_state.dpone_gates UUID 'c771b711-7a32-4b99-94bb-81ca00c7e912'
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
('web','sales','20270101T101848-016d4206','2027-01-01 10:18:48.705','max_shrink','max_shrink','error',true,''),('web','sales','20270101T101854-1ca6a3c2','2027-01-01 10:18:54.802','max_shrink','max_shrink','error',true,'');

CREATE TABLE pr1_etl_state.dpone_journal UUID 'ad443ca9-eb17-4879-aeda-c48fadb46903'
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
('817e72b8-83cf-40fb-a6d7-206f16e3fcde',3,'pr1_web.sales','{"authored":{"created":true,"definition":"9609ea17ede26ea27d4485ad0c0f044c3429264a070750bbef165e8c1af16a51","design":{"codecs":{"amount":"ZSTD(3)"},"comment":"One row per sale.","indexes":{"by_amount":"amount TYPE minmax"},"settings":{"index_granularity":4096},"ttl":"day + INTERVAL 100 YEAR"},"types":{"amount":"Int32","day":"Date32","id":"Int32"}},"made_by":["web/sales","20270101T101854-1ca6a3c2",1798798735.187094],"own_definition":"9609ea17ede26ea27d4485ad0c0f044c3429264a070750bbef165e8c1af16a51","replaced":{"marks":{"blocks":{"all":1},"mutation":""},"uuid":"9ab6f239-707c-4527-ac69-04efe055492d"},"rows":3,"schema":"dpone.journal.v1","sequence":3,"views":{"census":{"at":1798798734,"ends":"least(1099511627776, ifNull(if(1, toInt64(toDateTime64(if((toYear(day + toIntervalYear(100)) + 1) < toYear(day), toDate(\'2105-12-31\'), day + toIntervalYear(100)), 0)), NULL), 1099511627776))","latest":{"3946282382":4891449600},"rows":{"3946282382":3}},"derived":{"pr1_web.daily":{"by":"9b3628e4a8a4361fa3f96591def0ae8536b69d977fc7bb8fe6dbd16c1390941e","left":{"marks":{"blocks":{"all":1},"mutation":""},"uuid":"2dc8707d-dadf-4339-9819-13b3ac0284e4"},"rows":2}},"left":{"marks":{"blocks":{"all":3},"mutation":"00000000000000000000000000mutation_2.txt"},"uuid":"817e72b8-83cf-40fb-a6d7-206f16e3fcde"}},"writers":{"web/sales":{"columns":["id","day","amount"],"connection":"warehouse","fingerprint":{"digest":"e6186cabb7c50b0a7381def3bb7e8345f6ec76554da285b0f6d141e5568ca8d9"},"left":{"marks":{"blocks":{"all":3},"mutation":"00000000000000000000000000mutation_2.txt"},"uuid":"817e72b8-83cf-40fb-a6d7-206f16e3fcde"},"position":{"evidence":{"columns":"6f2d4c7c36ddb2a1","columns of the table":"f62c3176e5a369de","pipeline":"0dd06e16d396b933","pipeline deletes":"True","server":"1798798722.797428 1798798721.990583 5","table":"16384","table 16384":"16384","target":"True"},"log":{"horizon":729,"read_at":1798798734,"setup":"94e770f24dd3f83d","version":729},"version":729}}}}','2027-01-01 10:18:55'),('4677543d-c881-4a44-b166-f73fdf8c1096',2,'pr1_web.visits','{"authored":{"created":true,"definition":"f73cc453f6e40255e955a3f7a39fafb8d9fbef131454818f900762ed9e69d6b5","types":{"__dpone__file":"LowCardinality(Nullable(String))","id":"Nullable(Int64)"}},"made_by":["web/visits","20270101T101856-8ca86da5",1798798736.23505],"own_definition":"f73cc453f6e40255e955a3f7a39fafb8d9fbef131454818f900762ed9e69d6b5","replaced":{"marks":{"blocks":{"all":1},"mutation":""},"uuid":"a9de7e79-3e38-40fa-8af8-7493bbb15b90"},"rows":102,"schema":"dpone.journal.v1","sequence":2,"views":{"left":{"marks":{"blocks":{"all":2},"mutation":""},"uuid":"4677543d-c881-4a44-b166-f73fdf8c1096"}},"writers":{"web/visits":{"columns":["id","__dpone__file"],"connection":"warehouse","left":{"marks":{"blocks":{"all":2},"mutation":""},"uuid":"4677543d-c881-4a44-b166-f73fdf8c1096"},"position":{"columns":["id"],"files":102,"latest":["visits/101.csv","visits/99.csv","visits/98.csv","visits/97.csv","visits/96.csv"],"ledger":{"moved":[],"recent":{"visits/101.csv":["7 a0fe78cc52c6a22a9207b8bd75a4e40a","7 a0fe78cc52c6a22a9207b8bd75a4e40a","1798798731","9ae4c08d","2027-01-01 10:18:56"]},"set":"c3a3a7aa245dfc35","set_size":101},"untyped":[]}}}}','2027-01-01 10:18:56'),('08beb2f0-ffa5-453e-980c-d87091946687',2,'pr1_web.members','{"authored":{"created":true,"definition":"40dd985244b7be6a30d5063877273ff99dc8615d0164113ba58778b45db36eed","types":{"email":"Nullable(String)","id":"Int64","plan":"Nullable(String)"}},"made_by":["web/members","20270101T101853-cb0b3b55",1798798734.447783],"own_definition":"40dd985244b7be6a30d5063877273ff99dc8615d0164113ba58778b45db36eed","replaced":{"marks":{"blocks":{"all":1},"mutation":""},"uuid":"12cf447a-82e4-474c-9e5c-c2f16ad1c2df"},"rows":2,"schema":"dpone.journal.v1","sequence":2,"views":{"left":{"marks":{"blocks":{"all":1},"mutation":""},"uuid":"08beb2f0-ffa5-453e-980c-d87091946687"}},"writers":{"web/members":{"columns":["id","email","plan"],"connection":"warehouse","fingerprint":{"digest":"81dda4fb3df879b68f5967402be2ee19d159fcda56827fe6412c4bd858f76be1"},"left":{"marks":{"blocks":{"all":1},"mutation":""},"uuid":"08beb2f0-ffa5-453e-980c-d87091946687"},"masks":{"email":"hash bef60057"},"position":{"columns":["ID","EMail","Plan"],"files":1,"latest":["members.csv"],"untyped":[]}}}}','2027-01-01 10:18:54'),('12cf447a-82e4-474c-9e5c-c2f16ad1c2df',1,'pr1_web.members','{"authored":{"created":true,"definition":"40dd985244b7be6a30d5063877273ff99dc8615d0164113ba58778b45db36eed","types":{"email":"Nullable(String)","id":"Int64","plan":"Nullable(String)"}},"made_by":["web/members","20270101T101847-235a2dc8",1798798728.133036],"own_definition":"40dd985244b7be6a30d5063877273ff99dc8615d0164113ba58778b45db36eed","rows":1,"schema":"dpone.journal.v1","sequence":1,"views":{"left":{"marks":{"blocks":{"all":1},"mutation":""},"uuid":"12cf447a-82e4-474c-9e5c-c2f16ad1c2df"}},"writers":{"web/members":{"columns":["id","email","plan"],"connection":"warehouse","fingerprint":{"digest":"875251d3fca14f84fadffb2444951b374e4c001e1b6aa213e723384fffe544b4"},"left":{"marks":{"blocks":{"all":1},"mutation":""},"uuid":"12cf447a-82e4-474c-9e5c-c2f16ad1c2df"},"masks":{"email":"hash bef60057"},"position":{"columns":["ID","EMail","Plan"],"files":1,"latest":["members.csv"],"untyped":[]}}}}','2027-01-01 10:18:48'),('817e72b8-83cf-40fb-a6d7-206f16e3fcde',2,'pr1_web.sales','{"authored":{"created":true,"definition":"9609ea17ede26ea27d4485ad0c0f044c3429264a070750bbef165e8c1af16a51","design":{"codecs":{"amount":"ZSTD(3)"},"comment":"One row per sale.","indexes":{"by_amount":"amount TYPE minmax"},"settings":{"index_granularity":4096},"ttl":"day + INTERVAL 100 YEAR"},"types":{"amount":"Int32","day":"Date32","id":"Int32"}},"made_by":["web/sales","20270101T101854-1ca6a3c2",1798798735.187094],"own_definition":"9609ea17ede26ea27d4485ad0c0f044c3429264a070750bbef165e8c1af16a51","replaced":{"marks":{"blocks":{"all":1},"mutation":""},"uuid":"9ab6f239-707c-4527-ac69-04efe055492d"},"rows":3,"schema":"dpone.journal.v1","sequence":2,"views":{"census":{"at":1798798734,"ends":"least(1099511627776, ifNull(if(1, toInt64(toDateTime64(if((toYear(day + toIntervalYear(100)) + 1) < toYear(day), toDate(\'2105-12-31\'), day + toIntervalYear(100)), 0)), NULL), 1099511627776))","latest":{"3946282382":4891449600},"rows":{"3946282382":3}},"left":{"marks":{"blocks":{"all":3},"mutation":"00000000000000000000000000mutation_2.txt"},"uuid":"817e72b8-83cf-40fb-a6d7-206f16e3fcde"},"owed":[{"derived_by":"9b3628e4a8a4361fa3f96591def0ae8536b69d977fc7bb8fe6dbd16c1390941e","found":{"marks":{"blocks":{},"mutation":""},"uuid":"2dc8707d-dadf-4339-9819-13b3ac0284e4"},"label":"pr1_web.daily","partitions":["all"],"rows_in":"__dpone_895d8541cb28_24200ef53b6a_c7e359a5","table":{"name":"daily","schema_name":"pr1_web"}}]},"writers":{"web/sales":{"columns":["id","day","amount"],"connection":"warehouse","fingerprint":{"digest":"e6186cabb7c50b0a7381def3bb7e8345f6ec76554da285b0f6d141e5568ca8d9"},"left":{"marks":{"blocks":{"all":3},"mutation":"00000000000000000000000000mutation_2.txt"},"uuid":"817e72b8-83cf-40fb-a6d7-206f16e3fcde"},"position":{"evidence":{"columns":"6f2d4c7c36ddb2a1","columns of the table":"f62c3176e5a369de","pipeline":"0dd06e16d396b933","pipeline deletes":"True","server":"1798798722.797428 1798798721.990583 5","table":"16384","table 16384":"16384","target":"True"},"log":{"horizon":729,"read_at":1798798734,"setup":"94e770f24dd3f83d","version":729},"version":729}}}}','2027-01-01 10:18:55'),('9ab6f239-707c-4527-ac69-04efe055492d',1,'pr1_web.sales','{"authored":{"created":true,"definition":"9609ea17ede26ea27d4485ad0c0f044c3429264a070750bbef165e8c1af16a51","design":{"codecs":{"amount":"ZSTD(3)"},"comment":"One row per sale.","indexes":{"by_amount":"amount TYPE minmax"},"settings":{"index_granularity":4096},"ttl":"day + INTERVAL 100 YEAR"},"types":{"amount":"Int32","day":"Date32","id":"Int32"}},"made_by":["web/sales","20270101T101848-016d4206",1798798728.760232],"own_definition":"9609ea17ede26ea27d4485ad0c0f044c3429264a070750bbef165e8c1af16a51","rows":3,"schema":"dpone.journal.v1","sequence":1,"views":{"census":{"at":1798798728,"ends":"least(1099511627776, ifNull(if(1, toInt64(toDateTime64(if((toYear(day + toIntervalYear(100)) + 1) < toYear(day), toDate(\'2105-12-31\'), day + toIntervalYear(100)), 0)), NULL), 1099511627776))","latest":{"3946282376":4891449600},"rows":{"3946282376":3}},"left":{"marks":{"blocks":{"all":1},"mutation":""},"uuid":"9ab6f239-707c-4527-ac69-04efe055492d"}},"writers":{"web/sales":{"columns":["id","day","amount"],"connection":"warehouse","fingerprint":{"digest":"0e98244ad553a4f7f1011db18176066b401ef090848e291ad84549ba64c8f7ec"},"left":{"marks":{"blocks":{"all":1},"mutation":""},"uuid":"9ab6f239-707c-4527-ac69-04efe055492d"},"position":{"evidence":{"columns":"6f2d4c7c36ddb2a1","columns of the table":"f62c3176e5a369de","pipeline":"0dd06e16d396b933","pipeline deletes":"True","server":"1798798722.797428 1798798721.990583 5","table":"16384","table 16384":"16384"},"log":{"horizon":728,"read_at":1798798728,"setup":"94e770f24dd3f83d","version":728},"version":728}}}}','2027-01-01 10:18:49'),('a9de7e79-3e38-40fa-8af8-7493bbb15b90',1,'pr1_web.visits','{"authored":{"created":true,"definition":"f73cc453f6e40255e955a3f7a39fafb8d9fbef131454818f900762ed9e69d6b5","types":{"__dpone__file":"LowCardinality(Nullable(String))","id":"Nullable(Int64)"}},"made_by":["web/visits","20270101T101850-741edb4d",1798798730.120354],"own_definition":"f73cc453f6e40255e955a3f7a39fafb8d9fbef131454818f900762ed9e69d6b5","rows":101,"schema":"dpone.journal.v1","sequence":1,"views":{"left":{"marks":{"blocks":{"all":1},"mutation":""},"uuid":"a9de7e79-3e38-40fa-8af8-7493bbb15b90"}},"writers":{"web/visits":{"columns":["id","__dpone__file"],"connection":"warehouse","left":{"marks":{"blocks":{"all":1},"mutation":""},"uuid":"a9de7e79-3e38-40fa-8af8-7493bbb15b90"},"position":{"columns":["id"],"files":101,"latest":["visits/99.csv","visits/98.csv","visits/97.csv","visits/96.csv","visits/95.csv"],"ledger":{"moved":[],"recent":{},"set":"c3a3a7aa245dfc35","set_size":101},"untyped":[]}}}}','2027-01-01 10:18:51'),('b5916d52-d471-48be-a7ee-401293b09d36',1,'pr1_web.takings','{"made_by":["web/takings","20270101T101849-c2b19df0",1798798730.020834],"own_definition":"9fbc8119c3a13f4cdc1f376491ca15cec7dc120021cd2c6db4e85506bd29fd90","schema":"dpone.journal.v1","sequence":1,"view":{"digest":"f4b38a27c0c50c56f90af7ad3780fc6328e7893ea64a039a17450b4a467bdb51","uuid":"b5916d52-d471-48be-a7ee-401293b09d36"},"writers":{"web/takings":{"columns":["day","cents"],"connection":"warehouse"}}}','2027-01-01 10:18:50');

CREATE TABLE pr1_etl_state.dpone_loads UUID 'f3d0b068-8213-47a7-8c8e-52210249ecc7'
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
('web','members','20270101T101847-235a2dc8','2027-01-01 10:18:47.728','','pr1_web.members','loaded',1,1,0,1,0,1,0,'',0.976,'',''),('web','members','20270101T101853-cb0b3b55','2027-01-01 10:18:53.914','','pr1_web.members','loaded',1,1,0,1,0,2,0,'',0.885,'',''),('web','sales','20270101T101848-016d4206','2027-01-01 10:18:48.705','','pr1_web.sales','loaded',3,3,0,3,0,3,0,'',1.01,'',''),('web','sales','20270101T101854-1ca6a3c2','2027-01-01 10:18:54.802','','pr1_web.sales','loaded',3,3,0,1,0,3,0,'',1.184,'',''),('web','takings','20270101T101849-c2b19df0','2027-01-01 10:18:49.717','','pr1_web.takings','loaded',0,0,0,0,0,NULL,0,'',0.347,'',''),('web','visits','20270101T101850-741edb4d','2027-01-01 10:18:50.066','','pr1_web.visits','loaded',101,101,0,101,0,101,0,'',1.113,'',''),('web','takings','20270101T101855-f5cdb863','2027-01-01 10:18:55.987','','pr1_web.takings','unchanged',0,0,0,0,0,NULL,0,'',0.151,'',''),('web','visits','20270101T101856-8ca86da5','2027-01-01 10:18:56.139','','pr1_web.visits','loaded',1,1,0,1,0,102,0,'',0.367,'','');
