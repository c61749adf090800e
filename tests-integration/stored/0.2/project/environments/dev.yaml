schema: dpone.environment.v1
connections:
  warehouse: {type: clickhouse, embedded: .dpone/data}
  erp: {type: mssql, airflow: erp}
  site: {type: postgres, airflow: site}
  lake: {type: s3, bucket: landing, airflow: lake}
mask_key: {env: MASK_KEY}
