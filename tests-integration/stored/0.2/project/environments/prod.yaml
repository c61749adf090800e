schema: dpone.environment.v1
connections:
  warehouse: {type: clickhouse, airflow: warehouse}
  erp: {type: mssql, host: erp.invalid, database: erp, username: etl, password: {env: ERP_PASSWORD}}
  site: {type: postgres, airflow: site}
  lake: {type: s3, bucket: landing, prefix: prod, region: eu-west-1, airflow: lake}
mask_key: {env: MASK_KEY}
file_root: /mnt/landing
launcher: {type: kubernetes, image: "dpone-runtime:0.2", namespace: data}
